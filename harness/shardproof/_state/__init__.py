"""Snapshots and their comparison."""
