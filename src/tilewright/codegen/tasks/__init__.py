"""After tiling: make the loops over tiles into tasks, with their scratch memory and their functions."""
