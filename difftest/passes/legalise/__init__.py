"""Rewrites that bring an operator onto the NPU, or keep it clear of a compiler's fault."""
