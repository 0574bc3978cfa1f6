"""The programs and models that are raced, beyond those in `workloads/`."""
