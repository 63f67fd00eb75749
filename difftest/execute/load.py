"""A compiled file as a program, and the memory that it asks of its runtime."""

from collections.abc import Mapping

from difftest.errors import InputError
from difftest.execute import pte
from difftest.execute.npu.memory import MAX_REGION_BYTES
from difftest.execute.program import Program
from difftest.execute.standalone import StandaloneProgram, on_simulator
from difftest.formats import c_source
from difftest.records.schema import SIMULATORS, Leg, Runtime
from difftest.targets.runtimes import RUNTIMES, Footprint


def load(data: bytes, fast_scratch_bytes: int = MAX_REGION_BYTES) -> Program:
    """Load a .pte, a compiled .tflite or a model.c, with its NPU parts on the simulator.

    Command streams are decoded on the first run, so that is where a fault in one is raised. Only a .pte leaves the
    size of its fast scratch open.
    """
    identifier = data[4:8]
    if identifier == b"ET12":
        return pte.load_pte(data, fast_scratch_bytes)
    if identifier == b"TFL3":
        from difftest.execute.tflite import load_compiled  # Vela's package is slow to import.

        return load_compiled(data)
    if c_source.is_c_source(data):
        source = c_source.read(data)
        return StandaloneProgram(source, on_simulator(source))
    raise InputError("the program is neither an ExecuTorch .pte nor a .tflite, nor a model.c that difftest wrote")


def load_result(files: Mapping[str, bytes], leg: Leg, runtime: Runtime = "executorch") -> Program:
    """The program among a leg's files. Where no simulator ran it, its NPU parts run on the TOSA reference model."""
    program = files[RUNTIMES[runtime].file]
    if leg["executed_by"] in SIMULATORS:
        return load(program)
    from difftest.execute.tosa import load_with_tosa

    names = [f"delegate-{index}.tosa" for index in range(leg["partitions"] or 0)]
    if missing := [name for name in names if name not in files]:
        raise InputError(f"no simulator ran this program, so it needs its {missing[0]} beside it")
    return load_with_tosa(program, [files[name] for name in names])


def footprint_of(program: bytes, runtime: Runtime) -> Footprint:
    if runtime == "c":
        source = c_source.read(program)
        return Footprint(runtime, source.flash_bytes, source.arena_bytes, copied_bytes=source.copied_bytes)
    if runtime == "executorch":
        facts = pte.describe(program)
        sizes = max(facts.scratch_bytes, default=0), facts.planned_bytes, facts.copied_bytes
        return Footprint(runtime, len(program), *sizes, facts.values, facts.instructions)
    from difftest.formats.tflite import TfliteFile

    file = TfliteFile(program)
    offsets = file.arena_offsets()
    arena = max((offset + file.size(index) for index, offset in enumerate(offsets) if offset >= 0), default=0)
    reshapes = ((each.inputs[0], each.outputs[0]) for each in file.operators if each.name == "RESHAPE")
    copied = sum(file.size(result) for source, result in reshapes if offsets[source] != offsets[result])
    return Footprint(runtime, len(program), arena, 0, copied, file.tensor_count, len(file.operators))
