"""The Ethos-U85's own commands, weight formats and arithmetic."""
