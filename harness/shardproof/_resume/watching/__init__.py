"""Judges a job by what the observer sees in it as it runs."""
