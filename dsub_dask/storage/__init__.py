"""Paths and URLs: finding their file system, and writing files without harm to what is there."""
