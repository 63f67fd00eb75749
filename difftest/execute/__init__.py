"""Running what was compiled: the U55 simulator, the TOSA reference model and the frameworks' own kernels."""
