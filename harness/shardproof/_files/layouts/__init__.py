"""What each trainer needs in a folder in order to resume, and how it finds its latest save."""
