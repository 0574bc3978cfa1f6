"""Rewrites that store each value in the way that its users read it best."""
