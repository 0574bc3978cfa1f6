"""Rewrites that compute the same values by cheaper arithmetic."""
