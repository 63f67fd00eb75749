"""Rewrites that gain accuracy."""
