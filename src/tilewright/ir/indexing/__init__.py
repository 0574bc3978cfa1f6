"""Index arithmetic: sizes, offsets and indexing maps in one normal form."""
