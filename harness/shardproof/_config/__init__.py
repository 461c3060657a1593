"""Makes the settings of a run from flags, pyproject.toml and a test's arguments."""
