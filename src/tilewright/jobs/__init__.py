"""Compiling units: from the cache, or side by side in worker processes."""
