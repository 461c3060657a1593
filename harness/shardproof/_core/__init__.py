"""Holds what all packages may use: errors, progress, stored files and systems' descriptions."""
