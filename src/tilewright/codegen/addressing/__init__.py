"""Take memrefs from layouts and views down to a pointer and index arithmetic."""
