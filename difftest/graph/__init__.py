"""The plain graph that the twin and the passes share: NumPy data only, so it crosses between processes."""
