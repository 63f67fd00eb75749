"""Random graphs through the harness, and what they find. This runs in the command's own process."""
