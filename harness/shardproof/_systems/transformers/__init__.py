"""The sharded weight files of transformers, for TensorFlow models."""
