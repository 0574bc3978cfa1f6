"""Rewrites that find attention, and prepare it for the one pass over its keys."""
