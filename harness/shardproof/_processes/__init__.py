"""Starts, drives and ends ranks and the other processes of a run."""
