"""`difftest simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def simulate(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A .pte, a compiled .tflite, or a model.c.")],
    output: Annotated[Path, Option("--output", metavar="Y.npz", help="Gets the outputs as arr_0, arr_1, ...")],
    inputs: Annotated[
        list[Path] | None, Option("--input", metavar="X.npy...", help="The program's own input tensors, in order.")
    ] = None,
    more: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
) -> None:
    """Run a compiled program on the Ethos-U simulator."""
    from difftest.errors import InputError
    from difftest.execute import simulate as simulator
    from difftest.formats.errors import SimulationError

    if more and len(inputs or ()) != 1:
        raise InputError("give the inputs as --input A B, or as --input A --input B, so that their order is plain")
    try:
        simulator.simulate(program, [*(inputs or ()), *(more or ())], output)
    except SimulationError as error:
        raise InputError(f"{program} is damaged or miscompiled: {error}") from error
