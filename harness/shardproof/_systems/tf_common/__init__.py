"""What the systems that run on TensorFlow share. It is no system itself."""
