"""The frozen ensemble and its file."""
