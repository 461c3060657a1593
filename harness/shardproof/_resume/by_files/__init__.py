"""Judges a job that cannot be watched, by the files that it writes."""
