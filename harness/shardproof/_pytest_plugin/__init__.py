"""The pytest plugin: suites as tests, the `cluster` fixture, and tests under an outer mpirun."""
