"""Writes a finding as a short script that needs only the library, and is a pytest test too."""
