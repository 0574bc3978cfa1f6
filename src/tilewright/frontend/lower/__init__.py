"""The passes that replace a group of ops by those of the core form."""
