"""Compilers: a graph or a model goes in, a compiled program comes out."""
