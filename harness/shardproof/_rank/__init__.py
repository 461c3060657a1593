"""What runs inside a rank. Needs only the standard library, NumPy and Python 3.9."""
