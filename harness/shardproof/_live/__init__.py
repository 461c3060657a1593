"""One reader for each framework, which lists all state of a model in a running job."""
