"""The labels of a user's samples, as class numbers or as a metric takes them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from difftest.errors import InputError
from difftest.frontends.folders import folded
from difftest.frontends.given import Origins
from difftest.frontends.label_files import read_label_file
from difftest.frontends.label_tables import is_number, is_one_hot
from difftest.frontends.tally import some
from difftest.numerics.score import predictions

_MOST_PAIRS_NAMED = 12
_FEWEST_FOR_CHANCE = 10
_LEAST_KAPPA = 0.2  # Up to here, Landis and Koch call an agreement slight.


class Labels(NamedTuple):
    values: np.ndarray | None
    warnings: list[str]
    follow_the_model: bool = False  # Their numbers come from its answers, so they cannot show how right it is.


def for_metric(
    source: Path | np.ndarray, lengths: Sequence[int], origins: Origins | None = None, names: Sequence[str] = ()
) -> Labels:
    """Labels of any kind, as they are, with a row for each sample. A sequence's label is each of its steps'."""
    count, sequences = sum(lengths), len(lengths)
    labels, warnings = source, list[str]()
    if not isinstance(labels, np.ndarray):
        labels, warnings = read_label_file(labels, origins, {count, sequences}, None)
    labels = _in_given_order(_title(source), labels, names)
    if labels.shape[:2] == (sequences, lengths[0]) and count == sequences * lengths[0] > sequences:
        return Labels(labels.reshape(count, *labels.shape[2:]), warnings)
    if labels.shape[:1] not in ((count,), (sequences,)):
        raise InputError(f"--metric needs a label for each of the {sequences} samples, not {list(labels.shape)}")
    return Labels(labels if len(labels) == count else labels.repeat(lengths, 0), warnings)


def read_labels(
    source: Path | np.ndarray,
    lengths: Sequence[int],
    output: np.ndarray,
    outputs: Callable[[], np.ndarray],
    origins: Origins | None = None,
    names: Sequence[str] = (),
) -> Labels:
    """The class of each sample, or of each step of sequences of these `lengths`.

    `output` is the model's first, for one sample: scores, or the class itself. `outputs` gives it for all
    samples, and is called only to tell which class a name stands for, where the user's `names` do not.
    """
    count, sequences, scores = sum(lengths), len(lengths), output.dtype.kind == "f"
    batch = len(output) if output.ndim > scores else 1
    classes, title = output.size // batch, _title(source)
    if (classes > 1) != scores:
        raise InputError(f"--labels needs a first output of class scores or one class, not {list(output.shape)}")
    if names and scores and len(names) != classes:
        raise InputError(f"--classes names {len(names):,} classes, but the model has {classes:,}")
    wanted = range(count * batch, (count + 1) * batch)  # Samples that do not fill a batch are left out.
    labels, warnings, follow_the_model = source, list[str](), False
    if not isinstance(labels, np.ndarray):
        counts = wanted if count == sequences else {count * batch, sequences}
        labels, warnings = read_label_file(labels, origins, counts, classes)
    if labels.ndim == 2 and labels.shape[1] == classes > 1 and is_one_hot(labels):
        labels = labels.argmax(1)
    else:
        labels = _in_given_order(title, labels, names)
    if labels.size == sequences < count:  # A sequence's label is each of its steps'.
        labels = labels.repeat(np.multiply(lengths, batch))
    if labels.size not in wanted:
        raise InputError(f"{title} has {labels.size} labels for {count * batch} samples")
    labels = labels.reshape(-1)[: count * batch]
    if labels.dtype.kind in "US":
        given = outputs()
        numbered = _numbered(title, labels.astype(str), predictions(given, len(given) * batch), classes)
        labels, warnings, follow_the_model = np.asarray(numbered[0]), warnings + numbered[1], numbered[2]
    if labels.dtype.kind not in "iubf" or (labels != np.round(labels.astype(float))).any():
        raise InputError(f"{title} must hold whole class numbers, or class names")
    if labels.min() < 0 or (scores and labels.max() >= classes):
        span = f"{labels.min():g} to {labels.max():g}"
        raise InputError(f"{title} has labels from {span}, but the model's {classes} classes count from 0")
    return Labels(labels.reshape(count, batch).astype(np.int64), warnings, follow_the_model)


def _title(source: Path | np.ndarray) -> str:
    return str(source) if isinstance(source, Path) else "the data set"


def _in_given_order(title: str, labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Numbers are class numbers already, unless the classes' names are numbers."""
    are_words = labels.dtype.kind in "US"
    if not names or not (are_words or all(map(is_number, names))):
        return labels
    numbers = {folded(name) if are_words else float(name): at for at, name in enumerate(names)}
    found = (labels.astype(str) if are_words else labels).ravel().tolist()
    keys = [folded(each) if are_words else each for each in found]
    if unknown := sorted({str(each) for each, key in zip(found, keys, strict=True) if key not in numbers}):
        raise InputError(f"{title} has classes that --classes does not name: {some(unknown)}")
    return np.reshape([numbers[key] for key in keys], labels.shape)


def _numbered(title: str, labels: np.ndarray, predicted: np.ndarray, classes: int) -> Labels:
    """A model does not know its classes' names. Alphabetical order is usual, and holds unless it clearly disagrees."""
    spellings = {folded(name): name for name in np.unique(labels).tolist()}
    names, alphabetical = np.unique([spellings[folded(name)] for name in labels.tolist()], return_inverse=True)
    if not (words := [name for name in names.tolist() if not is_number(name)]):
        return Labels(np.char.replace(labels, ",", ".").astype(float), [])
    if len(words) < len(names) / 2:
        raise InputError(f"{title} must hold whole class numbers, or class names, but mixes numbers with {words[0]!r}")
    if len(names) > classes > 1:
        rarest = some(names[np.argsort(np.bincount(alphabetical), kind="stable")].tolist())
        raise InputError(f"{title} has {len(names)} class names, but the model has {classes}; the rarest are {rarest}")
    votes = np.zeros((len(names), max(classes, len(names), predicted.max() + 1)))
    np.add.at(votes, (alphabetical[: len(predicted)], predicted), 1)
    rows, numbers = linear_sum_assignment(votes, maximize=True)
    if votes[rows, numbers].sum() - np.trace(votes) <= 2 * np.sqrt(len(predicted)) and len(names) == votes.shape[1]:
        return Labels(alphabetical, ["The class names are numbered in alphabetical order. --classes gives another."])
    pairs = [f"{name} is {number}" for number, name in sorted(zip(numbers, names, strict=True))]
    shown = ", ".join(pairs[:_MOST_PAIRS_NAMED]) + (", ..." if len(pairs) > _MOST_PAIRS_NAMED else "")
    warning = (
        f"The order of the classes is not known, so each name gets the class that the float model most often gives it "
        f"({shown}). That flatters the model, so the figure is called agreement and not top-1. For top-1, name all "
        "the model's classes in order with --classes."
    )
    return Labels(numbers[alphabetical], [warning], follow_the_model=True)


def at_chance(outputs: np.ndarray, labels: np.ndarray) -> list[str]:
    """A warning, where the float model's answers have next to nothing to do with the labels."""
    truth, answers = labels.reshape(-1), predictions(outputs, labels.size)
    classes, counts = np.unique(truth, return_counts=True)
    chance = sum(count * (answers == each).mean() for each, count in zip(classes, counts, strict=True)) / len(truth)
    right = (answers == truth).mean()
    if len(truth) < _FEWEST_FOR_CHANCE or len(classes) < 2 or right - chance >= _LEAST_KAPPA * (1 - chance):
        return []
    return [
        f"The float model gets {right:.0%} of the labels right, and chance would get {chance:.0%}. Check that the "
        "labels are in the samples' order, that the classes are in the model's, and that the samples are prepared "
        "as they were in training."
    ]
