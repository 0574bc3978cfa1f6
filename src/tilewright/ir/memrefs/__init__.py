"""Analyses of memrefs: their layouts, where their elements lie, and whether two of them overlap."""
