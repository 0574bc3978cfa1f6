"""`tilewright opt`: passes by name, run with the conventions of `mlir-opt`."""
