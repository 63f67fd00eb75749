"""The Ethos-U55's and U65's own commands, weight format and arithmetic."""
