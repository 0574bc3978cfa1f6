"""The portable target: bytecode and micro-kernel calls for the VM in `runtime.vm`."""
