"""Users' models and samples in, a graph out. `sources` and the sample readers need no PyTorch."""
