"""Changes to a graph that depend on its samples or on a budget, where a pass depends on the graph alone.

Each module's name and docstring are those of a pass to the user, who can switch it off.
"""

import ast
from importlib import resources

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
)


def descriptions() -> dict[str, str]:
    """Read from the source, since importing these modules loads PyTorch."""
    files = {name: resources.files(__name__) / f"{name}.py" for name in NAMES}
    return {name: ast.get_docstring(ast.parse(file.read_bytes())) or "" for name, file in files.items()}
