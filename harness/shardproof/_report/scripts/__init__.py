"""Standalone reproductions: the calls that a case made, and the adapter code that they ran."""
