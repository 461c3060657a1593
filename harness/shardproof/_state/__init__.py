"""One model of a job's state, whether it is live or in files, with one digest and one comparison.

What a live job needs in order to describe and digest itself imports only NumPy, and runs on
Python 3.9.
"""
