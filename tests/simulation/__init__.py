"""A model of `tfra-horovod` that runs in the test's own process, for testing the checker."""
