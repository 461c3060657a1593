"""Holds the report of a run, and one module for each form that it takes."""
