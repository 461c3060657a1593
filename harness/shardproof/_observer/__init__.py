"""The observer runs inside a user's own training job, and tells `check-resume` what it sees.

`startup` is loaded by every Python process of the command, and hooks a framework when that is
imported. The hooks call `observer` as the job enters each step. There it waits for the driver, and
if it is told to look, it finds the job's objects (`search`) and summarises their state.

It needs only NumPy and Python 3.9. It must never change what the job computes, so it draws no
random number and starts no collective of its own.
"""
