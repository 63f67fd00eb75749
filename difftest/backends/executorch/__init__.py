"""A quantised graph or a PyTorch model in, a .pte out."""
