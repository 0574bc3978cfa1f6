"""Whole-program passes on tensors."""
