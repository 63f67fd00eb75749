"""Vela, run in this process, and its figures. Both flows end here.

Vela's native code can kill the process on a damaged model, so call this from a worker.
"""

import csv
import io
import math
import re
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self
from zipfile import ZipFile

import numpy as np
from ethosu.vela import vela
from tosa.TosaGraph import TosaGraph

from difftest.execute.timing import Step, time_stream
from difftest.formats.delegate import FAST_SCRATCH, SCRATCH
from difftest.formats.errors import Unsupported
from difftest.formats.image import Image, Port
from difftest.formats.tflite import TfliteFile
from difftest.records.schema import Limit
from difftest.support.quiet import output_to
from difftest.targets.target import Target

Kind = Literal["tosa", "tflite"]

_ALLOCATION = re.compile(
    r"Allocation, memory (\w+), usage mask: (.*)\n.*\n((?: +\d.*\n)*)Allocation Peak Tensor Size: (\d+)"
)
_STEM = "out"  # As ExecuTorch names it.
_OUTPUT_FORMAT = {"tosa": "raw", "tflite": "tflite"}
_OUTPUT_FILE = {"tosa": f"{_STEM}_vela.npz", "tflite": f"{_STEM}_vela.tflite"}
_PARTS: dict[str, Limit] = {"npu_cycles": "macs", "Sram_ac": "sram", "shram_ac": "sram"}
_IDENTIFIER = {"tosa": b"TOSA", "tflite": b"TFL3"}


class VelaError(RuntimeError):
    """Vela refused a model. The message is Vela's own; `log` is all that it printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@dataclass(frozen=True)
class VelaLayer:
    """One NPU operation. `name` is the output tensor of the operator, in the input model, that it was made for."""

    name: str
    op: str
    cycles: int
    macs: int
    sram_bytes: int = 0  # in use while it runs
    bound_by: Limit = "overhead"
    words: tuple[int, ...] = ()  # of its commands, in the stream as Vela wrote it


@dataclass(frozen=True)
class VelaResult:
    """`output` is the compiled .tflite or, for TOSA, the .npz that ExecuTorch packs into a delegate.

    `flash_bytes` is the use of the memory that holds the constants, which is DRAM on some systems.
    """

    output: bytes
    cycles: int
    sram_bytes: int
    flash_bytes: int
    scratch_bytes: int
    macs: int
    layers: list[VelaLayer]
    log: str
    edits: Mapping[str, int] = field(default_factory=dict)  # to the stream since, with the cycles that each saved

    def image(self) -> Image:
        """For TOSA."""
        with np.load(io.BytesIO(self.output)) as parts:

            def ports(side: str) -> list[Port]:
                fields = (parts[f"{side}_{part}"].tolist() for part in ("region", "offset", "shape", "elem_size"))
                return [
                    Port(region, at, math.prod(shape) * size) for region, at, shape, size in zip(*fields, strict=True)
                ]

            sizes = {SCRATCH: int(parts["scratch_size"]), FAST_SCRATCH: int(parts["scratch_fast_size"])}
            payload, constants = parts["cmd_data"].tobytes(), parts["weight_data"].tobytes()
            return Image(payload, constants, sizes, ports("input"), ports("output"))

    def with_image(self, image: Image) -> Self:
        """For TOSA: with other commands, constants, scratch and ports. Vela's estimate of the cycles stays as it is."""
        size, output = image.region_sizes[SCRATCH], io.BytesIO()
        changed = {
            "scratch_size": np.array(size),
            "scratch_shape": np.array([size]),
            "input_offset": np.array([port.offset for port in image.inputs]),
            "output_offset": np.array([port.offset for port in image.outputs]),
        }
        with np.load(io.BytesIO(self.output)) as parts, ZipFile(output, "w") as copy:
            for name in parts.files:
                with copy.open(f"{name}.npy", "w") as file:
                    if name == "cmd_data":
                        np.save(file, np.array(image.payload))
                    elif name == "weight_data" and image.constants:
                        np.save(file, np.frombuffer(image.constants, parts[name].dtype).reshape(parts[name].shape))
                    elif name in changed:
                        np.save(file, changed[name].astype(parts[name].dtype))
                    else:  # Some hold objects, which NumPy loads only by unpickling.
                        file.write(parts.zip.read(f"{name}.npy"))
        grown = size - self.image().region_sizes[SCRATCH]
        sram_bytes, scratch_bytes = self.sram_bytes + grown, self.scratch_bytes + grown
        return replace(self, output=output.getvalue(), sram_bytes=sram_bytes, scratch_bytes=scratch_bytes)

    def payloads(self) -> list[bytes]:
        """The driver payload of each NPU partition."""
        if self.output[4:8] == _IDENTIFIER["tflite"]:
            file = TfliteFile(self.output)
            return [file.data(operator.inputs[0]) for operator in file.operators if operator.on_npu]
        with np.load(io.BytesIO(self.output)) as parts:
            return [parts["cmd_data"].tobytes()]


def compile_model(
    model: bytes, kind: Kind, target: Target, extra_flags: Sequence[str] = (), layers: bool = True
) -> VelaResult:
    """Compile `model`. Without `layers` it is quicker, and the program is the same."""
    if model[4:8] != _IDENTIFIER[kind]:
        raise VelaError(f"the model is not a .{kind} file")
    with tempfile.TemporaryDirectory(prefix="difftest-vela-") as name:
        folder = Path(name)
        source = folder / f"{_STEM}.{kind}"
        source.write_bytes(model)
        log = _run(
            [
                *target.vela_flags(target.write_config(folder)),
                *extra_flags,
                *(["--enable-debug-db"] if layers else []),
                f"--output-format={_OUTPUT_FORMAT[kind]}",
                f"--output-dir={folder}",
                str(source),
            ],
            folder / "vela.log",
        )
        return summarise(folder, model, kind, log, target)


def estimate_unpacked(tosa: bytes, target: Target) -> VelaResult:
    """Without Vela's search for addresses, which takes minutes on thousands of tensors. The program is not for use.

    Its memory is the most that is live at once, which that search nearly always reaches.
    """
    result = compile_model(tosa, "tosa", target, ["--tensor-allocator=LinearAlloc", "--verbose-allocation"], False)
    for memory, uses, rows, total in _ALLOCATION.findall(result.log):
        spare = int(total) - max((int(row.split(":")[3]) for row in rows.splitlines()), default=0)
        sram_bytes = result.sram_bytes - (spare if memory == "Sram" else 0)
        scratch_bytes = result.scratch_bytes - (spare if "FeatureMap" in uses else 0)
        result = replace(result, sram_bytes=sram_bytes, scratch_bytes=scratch_bytes)
    return result


def summarise(folder: Path, model: bytes, kind: Kind, log: str = "", target: Target | None = None) -> VelaResult:
    """Read what Vela wrote into `folder` for `out.tosa` or `out.tflite`. Layers need `--enable-debug-db`."""
    [summary_file] = folder.glob(f"{_STEM}_summary_*.csv")
    [summary] = csv.DictReader(summary_file.read_text(encoding="utf-8").splitlines())

    def used(memory: str) -> int:
        return round(float(summary[f"{memory}_memory_used"]) * 1024)

    def area(name: str) -> str:
        return re.sub(r"\W", "_", summary[f"{name}_storage_area"].lower())

    # Where the scratch shares a memory with the weights, Vela gives only their sum.
    shared = int(float(summary["total_npu_encoded_weights"])) if area("feature_map") == area("weights") else 0
    database = folder / f"{_STEM}_debug.xml"
    result = VelaResult(
        output=(folder / _OUTPUT_FILE[kind]).read_bytes(),
        cycles=int(float(summary["cycles_total"])),
        sram_bytes=used("sram"),
        flash_bytes=used(area("weights")),
        scratch_bytes=max(used(area("feature_map")) - shared, 0),
        macs=int(float(summary["nn_macs"])),
        layers=[],
        log=log,
    )
    if not database.exists():
        return result
    text = database.read_text(encoding="utf-8")
    steps = _steps(text, result.payloads(), target) if target else {}
    return replace(result, layers=_layers(text, _output_names(model, kind), steps))


def _run(arguments: list[str], log_file: Path) -> str:
    """Run Vela's command line and return what it printed."""
    recursion_limit = sys.getrecursionlimit()
    failure: BaseException | None = None
    try:
        with output_to(log_file):
            status = vela.main(arguments)
    except (Exception, SystemExit) as error:
        status, failure = 1, error
    finally:
        sys.setrecursionlimit(recursion_limit)
    log = log_file.read_text(encoding="utf-8", errors="replace")
    if status:
        raised = str(getattr(failure, "data", failure)).strip() if isinstance(failure, Exception) else ""
        raise VelaError(raised or log.strip().rpartition("\n")[2] or repr(failure), log) from failure
    return log


def _layers(database: str, output_names: list[str], steps: dict[str, list[Step]]) -> list[VelaLayer]:
    # A row's own name is the last tensor of a fused group, or one that Vela made up. Its source row has `ext_key`,
    # the position of the operator in the input model.
    position = {row["id"]: int(row["ext_key"]) for row in _table(database, "source")}
    layers = []
    for row in _table(database, "perf"):
        if cycles := int(row["op_cycles"]):
            index = position.get(row["source_id"], -1)
            name = output_names[index] if 0 <= index < len(output_names) else row["name"]
            # Where the timing model refuses a stream, it is the largest part of Vela's own estimate.
            part = max(
                (key for key in row if key == "npu_cycles" or key.endswith("_ac")), key=lambda key: int(row[key])
            )
            own = steps.get(row["id"], [])
            limit, words = busiest(own) or _PARTS.get(part, "flash"), tuple(step.word for step in own)
            sizes = int(row["mac_count"]), int(row["staging_usage"])
            layers.append(VelaLayer(name, row["operator"], cycles, *sizes, limit, words))
    return layers


def busiest(steps: Iterable[Step]) -> Limit | None:
    """What they mostly wait for."""
    cycles = Counter[Limit]()
    for step in steps:
        cycles[step.bound_by] += step.cycles
    return max(cycles, key=cycles.__getitem__, default=None)


def _steps(database: str, payloads: list[bytes], target: Target) -> dict[str, list[Step]]:
    """The timing model's, for each scheduled operation."""
    try:
        steps = [{step.word: step for step in time_stream(payload, target).steps} for payload in payloads]
    except Unsupported:
        return {}
    streams = dict(zip((row["id"] for row in _table(database, "cmdstream")), steps, strict=False))
    found: dict[str, list[Step]] = defaultdict(list)
    for row in _table(database, "queue"):
        if step := streams.get(row["cmdstream_id"], {}).get(int(row["offset"]) // 4):
            found[row["scheduled_id"]].append(step)
    return found


def _table(database: str, name: str) -> list[dict[str, str]]:
    body = database.partition(f'<table name="{name}">\n<![CDATA[\n')[2].partition("]]>\n</table>")[0]
    return list(csv.DictReader(body.splitlines()))


def _output_names(model: bytes, kind: Kind) -> list[str]:
    """The first output of each operator, in the file's order."""
    if kind == "tosa":
        block = TosaGraph.GetRootAs(model).Regions(0).Blocks(0)
        operators = map(block.Operators, range(block.OperatorsLength()))
        return [op.Outputs(0).decode() if op.OutputsLength() else "" for op in operators]
    file = TfliteFile(model)
    return list(map(file.result_name, file.operators))
