"""Committed results, installed with the package."""
