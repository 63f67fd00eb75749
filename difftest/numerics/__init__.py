"""Samples, and how close a program's outputs are to the float model's."""
