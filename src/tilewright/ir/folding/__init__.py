"""Local simplifications, which the builder applies to new ops and a pass applies to old ones."""
