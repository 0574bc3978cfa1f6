"""Rewrites that bring any spelling of a program to one simple form, on which the later phases count."""
