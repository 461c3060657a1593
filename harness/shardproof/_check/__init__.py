"""What must hold of a case that has been played."""
