"""The pytest plugin offers suites as tests, the `cluster` fixture, and tests under mpirun."""
