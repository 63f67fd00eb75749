"""Changes to a graph that depend on its samples or on a budget, where a pass depends on the graph alone.

Each module's name and docstring are those of a pass to the user, who can switch it off.
"""

NAMES = (
    "integer_inputs",
    "standard_inputs",
    "log_ranges",
    "magnitudes",
    "even_channels",
    "widen",
    "run_order",
    "tiles",
    "prune_channels",
    "coarse_weights",
    "weight_forms",
)
