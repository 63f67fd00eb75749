"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _in(panel: str, name: str, metavar: str | None, text: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Models = Annotated[
    list[str],
    Argument(metavar="MODEL...", help="A .pt2, or file.py:factory where factory() returns (module, example_inputs)."),
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder for the results and the compilers' log.")]

Target = Annotated[str, Option("--target", metavar="NAME", help="The NPU and its MACs.", rich_help_panel="Board")]
VelaConfig = Annotated[Path | None, _in("Board", "--vela-config", "FILE", "Your own vela.ini.")]
SystemConfig = Annotated[str | None, _in("Board", "--system-config", "NAME", "A System_Config of the vela.ini.")]
MemoryMode = Annotated[str | None, _in("Board", "--memory-mode", "NAME", "A Memory_Mode of the vela.ini.")]
SramBudget = Annotated[str | None, _in("Board", "--sram-budget", "SIZE", "The most RAM in all, such as 256K.")]
FlashBudget = Annotated[str | None, _in("Board", "--flash-budget", "SIZE", "The largest .pte, such as 1M.")]
UnplannedIo = Annotated[bool, _in("Board", "--unplanned-io", None, "Firmware supplies the input and output buffers.")]

Calibration = Annotated[Path | None, _in("Data", "--calibration", "PATH", "Real samples: a .npy, .npz or folder.")]
Labels = Annotated[Path | None, _in("Data", "--labels", "FILE", "The samples' classes, for top-1 accuracy.")]
Tflite = Annotated[Path | None, _in("Data", "--tflite", "FILE", "Your int8 .tflite as the reference, not the twin.")]

MinSqnr = Annotated[float | None, _in("Search", "--min-sqnr", "DB", "The least SQNR that you accept.")]
KeepIo = Annotated[bool, _in("Search", "--keep-io", None, "Keep the model's own input and output layout.")]
DisablePass = Annotated[list[str] | None, _in("Search", "--disable-pass", "NAME", "Leave a pass out. Repeatable.")]

Jobs = Annotated[int | None, _in("Running", "--jobs", "N", "Compiles at once. By default, one a core.")]
NoCache = Annotated[bool, _in("Running", "--no-cache", None, "Neither read nor write the cache.")]
Timeout = Annotated[float | None, _in("Running", "--timeout", "SECONDS", "The limit for one leg. By default, 1800.")]
Toolchain = Annotated[
    str | None, _in("Running", "--toolchain", "PYTHON", "Compile stock and tflite in this interpreter's environment.")
]
Scheduler = Annotated[str | None, _in("Running", "--scheduler", "ADDRESS", "Run the jobs on this Dask cluster.")]
Patterns = Annotated[list[str] | None, Argument(metavar="[PATTERN]...", help="Globs of case names.")]
Shard = Annotated[str | None, Option(metavar="I/N", help="Run only the Ith of N shares, from 1.")]
