"""What each op requires beyond the number and kind of its operands, by dialect."""
