"""Each NPU and memory system, as data."""
