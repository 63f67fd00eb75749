"""The words and the formats of numbers that the terminal and the pages share."""

import re

from difftest.records.schema import Leg, Record, Tensor
from difftest.records.status import is_refused, unshown_bounds, why_unusable

LEGS = ("tflite", "stock", "tuned")
EXECUTORS = {
    "u55": "the Ethos-U55 simulator",
    "u85": "the Ethos-U85 simulator",
    "tosa": "the TOSA reference model, before Vela",
    "tflite": "TFLite's kernels, before Vela",
}


def legs_of(record: Record) -> dict[str, Leg]:
    return {name: record["legs"][name] for name in LEGS if name in record["legs"]}


def verdict(record: Record) -> str:
    """With no TFLite leg asked for, its absence is no news."""
    if "known_gap" in record:
        return "known gap"
    return "compiled" if record["verdict"] == "no-reference" and "tflite" not in record["legs"] else record["verdict"]


def standing(record: Record) -> str:
    """What a heading says of a user's model in place of its verdict, which would then mislead."""
    if record["verdict"] in ("error", "wrong") and not is_refused(record):
        return ""
    return "not usable" if why_unusable(record) else "bound not shown" if unshown_bounds(record) else ""


def board(record: Record) -> str:
    npu = f"{record['target']} at {record['system']['clock_hz'] / 1e6:g} MHz"
    return f"{record['board']}, {npu}" if record.get("board") else npu


def samples(record: Record) -> str:
    if (counts := record["samples"]) is None:
        return ""
    shares = "{calibration} for calibration, {search} for the search, {evaluation} held out".format(**counts)
    shares += f", as steps of sequences of {counts['steps']}" if "steps" in counts else ""
    shares += f", and {counts['unused']:,} more that were not used" if "unused" in counts else ""
    shares += f"; from {counts['preparation']}" if "preparation" in counts else ""
    shares += f"; {counted(counts['hidden_files'], 'hidden file')} left out" if "hidden_files" in counts else ""
    return f"{shares} (synthetic)" if counts["synthetic"] else shares


def sizes(shape: list[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"  # noqa: RUF001


def layout(tensor: Tensor) -> str:
    order = tensor["permutation"]
    if order == sorted(order):
        return "in the model's own layout"
    name = "CHANNELS LAST" if order == [0, *range(2, len(order)), 1] else "TRANSPOSED"
    return f"{name}: the model's tensor after permute{tuple(order)}"


def describe_tensor(tensor: Tensor) -> str:
    scale = "" if tensor["scale"] is None else f"; scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return f"{tensor['dtype']} {tensor['shape']}, {layout(tensor)}{scale}"


def place(module: str, source: str) -> str:
    return f"{module} ({source})" if module and source else layer(module) or source


def layer(name: str) -> str:
    """A path in an nn.Sequential is only numbers, which a sentence would hide."""
    return f"layer {name}" if re.fullmatch(r"[\d.]+", name) else name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def kib(count: int | None, unit: str = " KiB") -> str:
    if unit and count is not None and count < 1024:
        return f"{count} B"
    return "-" if count is None else f"{count / 1024:,.1f}{unit}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def whole(figure: int | None) -> str:
    return "-" if figure is None else f"{figure:,}"


def decibels(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.1f} dB"


def printable(words: str) -> str:
    """One line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in words)
