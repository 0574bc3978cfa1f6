"""Target-neutral passes on buffers, loops and vectors."""
