"""Rewrites that merge ops, so that fewer results are stored."""
