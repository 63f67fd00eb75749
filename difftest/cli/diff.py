"""`difftest diff`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def diff(
    first: Annotated[Path, Argument(metavar="RUN_A", help="A run's folder, or a file of records.")],
    second: Annotated[Path, Argument(metavar="RUN_B", help="The run to set beside it.")],
    every: Annotated[bool, Option("--all", help="Also show the cases and legs that are the same.")] = False,
) -> None:
    """Set two runs side by side: versions, placement, cycles and errors."""
    from rich.console import Console

    from difftest.dashboard.side_by_side import show
    from difftest.nightly.merge import in_sequence

    show(Console(highlight=False), in_sequence([first])[0], in_sequence([second])[0], every)
