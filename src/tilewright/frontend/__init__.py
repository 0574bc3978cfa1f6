"""Text and weights in, the core form out."""
