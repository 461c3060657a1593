"""The parts of distil_opening.py."""
