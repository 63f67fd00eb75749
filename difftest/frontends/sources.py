"""Where a model comes from, and what loading it gives, as plain data."""

import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from difftest.errors import InputError, reraise
from difftest.ir.graph import Graph
from difftest.ir.node import Origin
from difftest.numerics.metric import Metric, Task
from difftest.numerics.samples import Samples
from difftest.records.schema import Format, SampleCounts, Shapes

if TYPE_CHECKING:
    from difftest.models import Pair

MOST_FILE_BYTES = 1 << 30
HOW_TO_EXPORT = 'save it with torch.export.save(torch.export.export(model.eval(), example_inputs), "model.pt2")'


@dataclass(frozen=True)
class Saved:
    """A model's file, as a path or as its bytes. `argument` is how the command line names a source, if it can."""

    name: str
    content: Path | bytes = field(repr=False)
    argument: str | None = None
    warnings: tuple[str, ...] = ()
    format: Format = "pytorch"
    is_generated: ClassVar[bool] = False


@dataclass(frozen=True)
class Factory:
    name: str
    file: Path
    argument: str | None = None
    is_generated: ClassVar[bool] = False


@dataclass(frozen=True)
class FactoryText:
    """Generated Python source that defines `function`. If it cannot be loaded, that is its result."""

    name: str
    text: str
    function: str = "factory"
    argument: str | None = None
    is_generated: ClassVar[bool] = True


Source: TypeAlias = "Pair | Saved | Factory | FactoryText"


def format_of(source: Source) -> Format:
    return source.format if isinstance(source, Saved) else "pytorch"


class Function(NamedTuple):
    """One of the user's, named as FILE.py:NAME."""

    file: Path
    name: str


class Preparation(NamedTuple):
    """How images or sounds become the model's input: by the user's function, or to a stated range and size."""

    function: Function | None = None
    span: tuple[float, float] | None = None
    size: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Items:
    """What an iterable gave: each an array, or a tuple or a dictionary of them, for one sample or a batch."""

    values: list[Any] = field(repr=False)
    is_cut_short: bool = False
    places: list[int] | None = field(default=None, repr=False)  # of these items in a Dataset
    total: int | None = None  # that Dataset's length


@dataclass(frozen=True)
class Data:
    calibration: Path | Function | Items | None = None
    labels: Path | None = None
    metric: Metric | None = None
    state: tuple[tuple[str, str], ...] = ()  # inputs and outputs, by number or name
    preparation: Preparation = field(default_factory=Preparation)
    needs_answers: bool = False  # labels or a metric, to measure a loss by
    is_bounded: bool = False  # there is a bound on accuracy to be shown
    keeps_variables: bool = False  # of a fused LSTM from call to call, however many steps a call takes
    keeps_float_ends: bool = False  # of a quantised .tflite
    classes: tuple[str, ...] = ()  # their names, in the order of the model's scores


@dataclass(frozen=True)
class Handle:
    """A worker that no longer holds the program of this digest gets it back from `source`."""

    digest: str
    source: Source


@dataclass(frozen=True)
class Facts:
    """`digest` covers the program and its samples."""

    digest: str
    operators: list[str]
    samples: SampleCounts
    top1: float | None
    warnings: list[str]
    not_finite: list[int] = field(default_factory=list)  # the outputs in which the float model has NaN or infinities
    shapes: dict[Origin, Shapes] = field(default_factory=dict)
    task: Task | None = None
    report_draws: int = 0
    is_integer_file: bool = False
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)  # A PyTorch model's outputs have none.


class Unlifted(NamedTuple):
    """Why a PyTorch program has no graph. Unless that `is_fault`, no pass is meant to take it."""

    reason: str
    is_fault: bool = False


@dataclass(frozen=True)
class Loaded:
    graph: Graph
    samples: Samples
    facts: Facts
    handle: Handle | None = None  # of a PyTorch program
    unlifted: Unlifted | None = None
    integer_file: bytes | None = None  # a .tflite that is its own reference


def existing(name: Path | str, folder_too: bool = False) -> Path:
    path = Path(name).expanduser()
    try:
        if path.is_dir():
            if not folder_too:
                raise InputError(f"{name} is a folder, not a file")
        else:
            path.open("rb").close()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    return path.absolute()


def parse_function(argument: Path | str, option: str) -> Function:
    file, _, name = str(argument).rpartition(":")
    if not file.lower().endswith(".py") or not name.isidentifier():
        raise InputError(f"{option} takes a function, as in FILE.py:FUNCTION, not {str(argument)!r}")
    return Function(existing(file), name)


def parse_models(arguments: Sequence[str], refuse: Callable[[InputError], None] = reraise) -> list[Saved | Factory]:
    sources = []
    for argument in arguments:
        try:
            sources.append(parse_model(argument))
        except InputError as error:
            refuse(error)
    for name, count in Counter(source.name.casefold() for source in sources).items():
        if count > 1:
            alike = " and ".join(str(source.argument) for source in sources if source.name.casefold() == name)
            raise InputError(f"{alike} have the same name, so they would share a folder; rename one")
    return sources


def parse_model(argument: str) -> Saved | Factory:
    """A MODEL argument, with all the checks that need no PyTorch."""
    file, colon, function = argument.rpartition(":")
    if colon and file.lower().endswith(".py"):
        if not function.isidentifier():
            raise InputError(f"{argument}: after the colon comes the name of a function, as in {file}:factory")
        return Factory(function, existing(file), argument)
    path = existing(argument)
    if path.suffix.lower() == ".py":
        raise InputError(f"name the function that returns (module, example_inputs), as in {argument}:factory")
    if not path.stem.strip("."):
        raise InputError(f"{argument} has no name to give its folder; rename it")
    return Saved(path.stem, path, argument, format=_format(path, argument))


def _format(path: Path, shown: str) -> Format:
    if path.stat().st_size > MOST_FILE_BYTES:
        raise InputError(f"{shown} is over the limit of {MOST_FILE_BYTES >> 20} MiB, far more than an Ethos-U holds")
    with path.open("rb") as file:
        start = file.read(8)
    suffix = path.suffix.lower()
    if not start:
        raise InputError(f"{shown} is empty")
    if start.startswith(b"version "):
        raise InputError(f"{shown} is a Git LFS pointer; get the model itself with `git lfs pull`")
    if start[4:] == b"TFL3":
        return "tflite"
    if suffix == ".tflite":
        raise InputError(f"{shown} does not begin as a .tflite does, so it is damaged or some other file")
    if suffix == ".onnx":
        return "onnx"
    if suffix in (".keras", ".h5", ".hdf5"):
        raise InputError(f"{shown} is a Keras model; make a .tflite of it, and give that:\n{_how_to_convert(path)}")
    _check_archive(path, shown, start)
    return "pytorch"


def _how_to_convert(path: Path) -> str:
    return (
        f"import tensorflow as tf; model = tf.keras.models.load_model({str(path)!r}, compile=False)\n"
        f"open({path.stem + '.tflite'!r}, 'wb').write(tf.lite.TFLiteConverter.from_keras_model(model).convert())"
    )


def _check_archive(path: Path, shown: str, start: bytes) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        if start.startswith(b"PK"):
            raise InputError(f"{shown} is truncated or damaged") from error
        hint = "a .pte is run with `difftest simulate`" if start[4:] == b"ET12" else HOW_TO_EXPORT
        raise InputError(f"{shown} is not an exported program, a .tflite or a .onnx; {hint}") from error
    if sum(member.file_size for member in members) > MOST_FILE_BYTES:
        raise InputError(f"{shown} unpacks to over the limit of {MOST_FILE_BYTES >> 20} MiB")
    names = {member.filename.rpartition("/")[2] for member in members}
    if not names & {"archive_format", "serialized_exported_program.json"}:
        found = "a state dict or a pickled module" if "data.pkl" in names else "some other archive"
        if "constants.pkl" in names:
            raise InputError(
                f"{shown} is TorchScript, which torch.export cannot trace; build the nn.Module from its source, load "
                f"torch.jit.load(FILE).state_dict() into it, then {HOW_TO_EXPORT}"
            )
        raise InputError(f"{shown} is {found}, not an exported program; build the model, then {HOW_TO_EXPORT}")
