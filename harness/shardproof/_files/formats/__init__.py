"""One reader for each file format. None imports the framework that wrote the files."""
