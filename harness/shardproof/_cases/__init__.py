"""What a case is, and how cases are drawn and shrunk."""
