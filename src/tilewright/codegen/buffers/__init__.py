"""First in a dispatch: give tensors buffers, and copy operands into the layouts that kernels read well."""
