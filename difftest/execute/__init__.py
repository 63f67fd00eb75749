"""Running what was compiled: the simulator, the TOSA reference model and the frameworks' own kernels."""
