"""The NPU target: contractions become array programs, and the rest stays on the CPU."""
