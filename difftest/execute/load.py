"""A compiled file as a program."""

from collections.abc import Mapping

from difftest.errors import InputError
from difftest.execute.program import Program
from difftest.execute.pte import load_pte
from difftest.records.schema import Leg


def load(data: bytes) -> Program:
    """Load a .pte or a Vela-compiled .tflite, with its NPU parts on the U55 simulator.

    Command streams are decoded on the first run, so that is where a fault in one is raised.
    """
    identifier = data[4:8]
    if identifier == b"ET12":
        return load_pte(data)
    if identifier == b"TFL3":
        from difftest.execute.tflite import load_compiled  # Vela's package is slow to import.

        return load_compiled(data)
    raise InputError("the program is neither an ExecuTorch .pte nor a .tflite")


def load_result(files: Mapping[str, bytes], leg: Leg) -> Program:
    """The model.pte among a leg's files. Where no simulator ran it, its delegates run on the TOSA reference model."""
    if leg["executed_by"] == "u55":
        return load(files["model.pte"])
    from difftest.execute.tosa import load_with_tosa

    names = [f"delegate-{index}.tosa" for index in range(leg["partitions"] or 0)]
    if missing := [name for name in names if name not in files]:
        raise InputError(f"this NPU has no simulator, so the program needs its {missing[0]} beside it")
    return load_with_tosa(files["model.pte"], [files[name] for name in names])
