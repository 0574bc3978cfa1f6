"""Translates the low form to LLVM IR, op by op. Nothing here optimises."""
