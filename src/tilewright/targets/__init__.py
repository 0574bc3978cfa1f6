"""One package for each kind of machine."""
