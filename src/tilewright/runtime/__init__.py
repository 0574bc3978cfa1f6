"""Artifacts, loading and calling. Imports nothing from the compiler."""
