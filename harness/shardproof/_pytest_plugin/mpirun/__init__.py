"""Runs tests on every rank of an outer `mpirun`."""
