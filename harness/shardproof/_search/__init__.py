"""Plays many cases within a budget, and turns their failures into findings."""
