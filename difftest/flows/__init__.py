"""Compilers: a model goes in, a compiled program comes out."""
