"""Stand-ins for real ranks, which run in the test's own process."""
