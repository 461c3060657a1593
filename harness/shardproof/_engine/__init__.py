"""Runs cases, and turns their failures into findings."""
