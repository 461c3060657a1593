"""Partitioned variables in graph mode, with the v1 `Saver`."""
