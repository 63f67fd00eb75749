"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _in(panel: str, name: str, metavar: str | None, text: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Models = Annotated[
    list[str],
    Argument(
        metavar="MODEL...", help="A .pt2, a .tflite, a .onnx, or file.py:factory that returns (module, example_inputs)."
    ),
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder for the results and the compilers' log.")]

Board = Annotated[
    str | None, _in("Board", "--board", "NAME", "A chip from `difftest boards`. Other options override it.")
]
Runtime = Annotated[
    str | None,
    _in(
        "Board",
        "--runtime",
        "NAME",
        "What the firmware runs: executorch, tflm or c. By default tflm for a .tflite, else executorch.",
    ),
]
Target = Annotated[str | None, _in("Board", "--target", "NAME", "The NPU and its MACs. By default, ethos-u55-128.")]
VelaConfig = Annotated[Path | None, _in("Board", "--vela-config", "FILE", "Your own vela.ini.")]
SystemConfig = Annotated[str | None, _in("Board", "--system-config", "NAME", "A System_Config of the vela.ini.")]
MemoryMode = Annotated[str | None, _in("Board", "--memory-mode", "NAME", "A Memory_Mode of the vela.ini.")]
SramBudget = Annotated[str | None, _in("Board", "--sram-budget", "SIZE", "The most RAM in all, such as 256K.")]
FlashBudget = Annotated[str | None, _in("Board", "--flash-budget", "SIZE", "The largest program, such as 1M.")]
UnplannedIo = Annotated[bool, _in("Board", "--unplanned-io", None, "Firmware supplies the input and output buffers.")]

Calibration = Annotated[
    Path | None,
    _in(
        "Data",
        "--calibration",
        "PATH",
        "Real samples: a .npy, a .npz, a folder of those or of images or WAV files, or FILE.py:FUNCTION.",
    ),
]
Labels = Annotated[Path | None, _in("Data", "--labels", "FILE", "The samples' classes, for top-1 accuracy.")]
Classes = Annotated[
    str | None,
    _in("Data", "--classes", "NAMES", "The model's classes in order, as in cat,dog, or a file with one on each line."),
]
Preprocess = Annotated[
    str | None, _in("Data", "--preprocess", "FILE.py:FUNCTION", "Turns a file's path into a sample.")
]
SampleRange = Annotated[
    str | None, _in("Data", "--sample-range", "LOW:HIGH", "What a file's full scale becomes, such as 0:1.")
]
SampleSize = Annotated[
    str | None, _in("Data", "--sample-size", "SIZE", "Resize images to HxW, or cut sounds to a length.")
]
State = Annotated[
    list[str] | None, _in("Data", "--state", "IN=OUT", "An output that feeds an input at the next step. Repeatable.")
]
Tflite = Annotated[Path | None, _in("Data", "--tflite", "FILE", "Your int8 .tflite as the reference, not the twin.")]

MinSqnr = Annotated[float | None, _in("Search", "--min-sqnr", "DB", "The least SQNR that you accept.")]
MaxLoss = Annotated[
    float | None, _in("Search", "--max-loss", "POINTS", "The most top-1, or --metric, that may be lost.")
]
Metric = Annotated[str | None, _in("Search", "--metric", "FILE.py:FUNCTION", "Your own score of outputs and labels.")]
Goal = Annotated[str, _in("Search", "--goal", "GOAL", "speed (the default), flash, ram or accuracy.")]
Precision = Annotated[str, _in("Search", "--precision", "WIDTH", "auto (the default), int8 or int16.")]
TimeLimit = Annotated[
    float | None, _in("Search", "--time-limit", "SECONDS", "End the search by then, with the best program so far.")
]
KeepWeights = Annotated[
    bool, _in("Search", "--keep-weights", None, "Only round the weights to int8. Do not refit or prune them.")
]
KeepIo = Annotated[bool, _in("Search", "--keep-io", None, "Keep the model's own input and output layout.")]
DisablePass = Annotated[list[str] | None, _in("Search", "--disable-pass", "NAME", "Leave a pass out. Repeatable.")]

Jobs = Annotated[int | None, _in("Running", "--jobs", "N", "Compiles at once. By default, one a core.")]
NoCache = Annotated[bool, _in("Running", "--no-cache", None, "Neither read nor write the cache.")]
NoStock = Annotated[bool, _in("Running", "--no-stock", None, "Leave out the stock ExecuTorch leg.")]
NoAdvice = Annotated[bool, _in("Running", "--no-advice", None, "Price no changes to the model or the board.")]
Timeout = Annotated[float | None, _in("Running", "--timeout", "SECONDS", "The limit for one leg. By default, 1800.")]
Toolchain = Annotated[
    str | None, _in("Running", "--toolchain", "PYTHON", "Compile stock and tflite in this interpreter's environment.")
]
Scheduler = Annotated[str | None, _in("Running", "--scheduler", "ADDRESS", "Run the jobs on this Dask cluster.")]
Patterns = Annotated[list[str] | None, Argument(metavar="[PATTERN]...", help="Globs of case names.")]
Shard = Annotated[str | None, Option(metavar="I/N", help="Run only the Ith of N shares, from 1.")]
