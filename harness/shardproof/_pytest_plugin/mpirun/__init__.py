"""Tests that run on every rank of an outer `mpirun`."""
