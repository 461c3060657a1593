"""Draws cases."""
