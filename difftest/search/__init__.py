"""The measured search: which rewrites to keep, with Vela as the cost model."""
