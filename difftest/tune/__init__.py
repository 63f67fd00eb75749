"""The measured search: which passes to keep, with Vela as the cost model."""
