"""The `emulate` command: a result folder or an ELF file in, an exit status out."""

import math
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from difftest.emulate import Fault, qemu, session
from difftest.emulate.build import build
from difftest.emulate.driver import CALLS
from difftest.emulate.elf import Firmware
from difftest.errors import InputError
from difftest.execute.timing import time_stream
from difftest.formats import c_source
from difftest.records.files import REPORT, read_records
from difftest.records.schema import Record
from difftest.records.status import runtime_of
from difftest.report import header, words
from difftest.targets.npu import U55
from difftest.targets.runtimes import RUNTIMES
from difftest.targets.target import DEFAULT_TARGET, Target

_ELF_SECONDS, _FOLDER_SECONDS = 30.0, 600.0
_HOW_TO_BUILD = {
    "executorch": "ExecuTorch's examples/arm/executor_runner, with model.h in place of its model_pte.h",
    "tflm": "TFLite Micro's Makefile with TARGET=cortex_m_corstone_300 CO_PROCESSOR=ethos_u, and model.h in your main",
}
Tell = Callable[[str], None]


def emulate(path: Path, target: str | None, timeout: float | None, tell: Tell) -> int:
    """The firmware's text goes to standard output, and all else about it to `tell`. Raises InputError."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError("--timeout takes a number of seconds above zero")
    try:
        status = (_folder if path.is_dir() else _elf)(path, target, timeout, cache(tell))
    except Fault as fault:
        tell(str(fault))
        return 1
    if status:
        tell(f"the firmware ended with status {status}")
    return status if 0 <= status < 256 else 1


def _elf(path: Path, name: str | None, timeout: float | None, tell: Tell) -> int:
    firmware, target = Firmware(path), Target.named(name or DEFAULT_TARGET)
    if firmware.address_of("ethosu_init") is not None and not isinstance(target.npu, U55):
        raise InputError(
            f"{path} sets the NPU up with ethosu_init, and the emulated Corstone-300 has no registers for an "
            f"{target.name}. Compile with --runtime c, and emulate the folder"
        )
    qemu.require_qemu()
    if not any(map(firmware.address_of, CALLS)):
        tell(f"{path} has no function {CALLS[0]}, so it runs without an NPU. Link-time optimisation can hide it.")
    finished = session.run(firmware, target.name, timeout or _ELF_SECONDS, sys.stdout.buffer, tell)
    if payloads := finished.payloads:
        cycles = {payload: time_stream(payload, target).cycles for payload in set(payloads)}
        total = sum(map(cycles.__getitem__, payloads))
        tell(f"the NPU ran {words.counted(len(payloads), 'stream')}: about {total:,} cycles on {target.system_config}")
    return finished.status


def _folder(folder: Path, name: str | None, timeout: float | None, tell: Tell) -> int:
    record = _record(folder)
    target, prefix = Target.named(name or record["target"]), header.identifier(record["case"])
    program = c_source.read((folder / "model.c").read_bytes())
    qemu.require_qemu()
    with tempfile.TemporaryDirectory(prefix="difftest-firmware-") as work:
        firmware = Firmware(build(folder, prefix, program, Path(work)))
        finished = session.run(firmware, target.name, timeout or _FOLDER_SECONDS, sys.stdout.buffer, tell)
    if not finished.status:
        leg = record["legs"]["tuned"]
        names = tuple(f"{prefix}_{each}" for each in ("reset", "invoke", "input", "output"))
        code = sum(each.size for each in firmware.functions if each.name.startswith(names))
        print(f"Code       {code:,} bytes, and {program.flash_bytes:,} of constants")
        print(f"Arena      {program.arena_bytes:,} bytes")
        print(f"NPU        {leg['cycles']:,} cycles by Vela's estimate, {leg['stream_cycles']:,} from the stream")
        print("Stack, CPU and code are of model.c, without Arm's driver. The NPU is simulated.")
    return finished.status


def _record(folder: Path) -> Record:
    if not (folder / REPORT).is_file():
        raise InputError(f"{folder} has no {REPORT}; give a model's own folder, such as out/NAME, or an ELF file")
    records = read_records(folder / REPORT)
    if not records or records[0].get("io") is None or not (folder / header.FILE).is_file():
        raise InputError(f"the run that wrote {folder} made no program with a {header.FILE}")
    if (runtime := runtime_of(records[0])) != "c":
        raise InputError(
            f"{folder} is for {RUNTIMES[runtime].title}, whose sources difftest does not have. Build an ELF file for "
            f"the Corstone-300 from {_HOW_TO_BUILD[runtime]}, as docs/firmware.md says, and emulate that. Or compile "
            "with --runtime c, and emulate the folder"
        )
    return records[0]
