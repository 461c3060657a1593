"""Defines what a case is, and how cases are drawn."""
