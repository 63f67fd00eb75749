"""Lifting an exported PyTorch program to a graph."""
