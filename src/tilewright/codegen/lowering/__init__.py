"""Last in a dispatch: plain loops for what was not vectorized, and `arith` for what is left of `affine`."""
