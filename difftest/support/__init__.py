"""Process plumbing that knows nothing of models."""
