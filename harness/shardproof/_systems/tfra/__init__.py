"""TFRA in one process, and all that it shares with TFRA on Horovod."""
