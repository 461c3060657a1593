"""shardproof has no public Python API: use the `shardproof` command or `pytest suites`."""

# Workers load this package inside the system's environment, so it imports nothing.
