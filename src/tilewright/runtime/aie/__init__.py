"""A simulator of AMD's AIE2 array. It is given an array program, never the source that it came from."""
