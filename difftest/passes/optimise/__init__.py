"""Rewrites that save cycles or memory."""
