"""Starting, driving and ending ranks."""
