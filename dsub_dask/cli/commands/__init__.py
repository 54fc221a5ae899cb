"""One module for each command, named for it, with a function of the same name."""
