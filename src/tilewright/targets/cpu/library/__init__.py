"""`--emit=shared`: a program as a C library and its header."""
