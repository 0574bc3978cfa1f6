"""The virtual machine of the vmvx target: a register bytecode and its micro-kernels, on NumPy alone."""
