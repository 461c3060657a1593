"""Runs a PyTorch or plain Keras model that a user has written, and lists its state."""
