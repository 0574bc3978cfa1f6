"""What the dialects share to read and print their ops."""
