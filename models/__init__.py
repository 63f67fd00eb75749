"""Paired models."""
