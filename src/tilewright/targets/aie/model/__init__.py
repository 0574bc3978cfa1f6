"""The cycle model of an AIE2 core. `runtime.aie.estimate` adds the data movement between cores."""
