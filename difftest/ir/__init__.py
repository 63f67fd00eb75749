"""The graph that the twin, the passes and the quantiser share. It holds NumPy data only, so it crosses processes."""
