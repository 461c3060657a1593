"""Orbax on multi-process JAX."""
