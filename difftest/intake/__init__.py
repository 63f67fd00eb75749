"""From a model as it comes to one static program with samples. `sources` and the sample modules need no PyTorch."""
