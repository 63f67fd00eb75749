"""Edits to the command stream that Vela wrote for `tuned`, for what no TOSA graph can ask of it.

They change where tensors and weights lie, and never what an operation computes. Each module of `NAMES` is a pass to the
user, who can switch it off.
"""

NAMES = ("state_in_place", "drop_copies", "early_weights")
