"""What every other part may use: errors, progress, JSON files, limits and systems' descriptions."""
