"""TFRA on Horovod."""
