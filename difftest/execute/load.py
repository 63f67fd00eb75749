"""A compiled file as a program."""

from difftest.errors import InputError
from difftest.execute.program import Program
from difftest.execute.pte import load_pte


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
