"""Which files of a user's folder are samples, and which class each one's place gives it."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from difftest.errors import InputError
from difftest.frontends.sources import Data, Preparation
from difftest.frontends.tally import Tally, some

ARRAYS = (".npy", ".npz")
SOUNDS = (".wav", ".wave")
IMAGES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".jp2", ".heic", ".heif", ".avif"),
)
_HIDDEN = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)
_LABELS = re.compile(r"labels?|targets|classes", re.IGNORECASE)
_SPLIT = re.compile(
    r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval(uation)?|calib(ration)?)([\W_\d].*|set)?", re.IGNORECASE
)


class Listing(NamedTuple):
    files: list[Path]
    are_arrays: bool
    unread_media: int = 0


def listed(folder: Path, data: Data, tally: Tally) -> Listing:
    """The samples, in natural order. A user's own function may read any kind of file, if there is no image or sound."""
    everything = [file for file in _walked(folder, tally) if data.labels is None or not file.samefile(data.labels)]
    media, arrays = (
        [file for file in everything if file.suffix.lower() in kinds] for kinds in (IMAGES + SOUNDS, ARRAYS)
    )
    labels = [file for file in arrays if _LABELS.fullmatch(file.stem)] if media or len(arrays) > 1 else []
    arrays = [file for file in arrays if file not in labels]
    uppermost = [file for file in arrays if file.parent == folder]
    if data.preparation.function is not None:
        listing = Listing(media or [file for file in everything if file not in labels], are_arrays=False)
    elif media and (data.preparation != Preparation() or not uppermost):
        listing = Listing(media, are_arrays=False)
    else:
        listing = Listing(uppermost or arrays, are_arrays=True, unread_media=len(media))
    if not listing.files:
        others = some(sorted({file.suffix.lower() or file.name for file in everything}))
        hint = f", but only {others}; read those with --preprocess" if others else ""
        raise InputError(f"{folder} holds no .npy or .npz file, no image and no WAV file{hint}")
    kind = "the arrays" if listing.are_arrays else "the images or sounds"
    for file in sorted(set(everything) - set(listing.files)):
        fate = "not read; to use labels, name their file with --labels" if file in labels else None
        tally.add(fate or f"left out, since the samples are {kind}", name_in(folder, file))
    return listing


def folded(name: str) -> str:
    """The same for all the ways in which systems and people write one name."""
    return unicodedata.normalize("NFKC", name).casefold()


def name_in(folder: Path, file: Path) -> str:
    return file.relative_to(folder).as_posix()


def _walked(folder: Path, tally: Tally) -> list[Path]:
    def refuse(error: OSError) -> NoReturn:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error

    files: list[Path] = []
    for place, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(place)
        tally.hidden += sum(bool(_HIDDEN.fullmatch(name)) for name in (*folders, *names))
        above = {each.resolve() for each in (here, *here.parents)}
        loops = [name for name in folders if (here / name).resolve() in above]
        for name in loops:
            tally.add("left out, as a link back to a folder above", name_in(folder, here / name))
        folders[:] = sorted(name for name in folders if not _HIDDEN.fullmatch(name) and name not in loops)
        for file in (here / name for name in sorted(names) if not _HIDDEN.fullmatch(name)):
            if file.is_file():
                files.append(file)
            else:
                tally.add("left out, as a link that leads to no file", name_in(folder, file))
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def by_class(folder: Path, files: list[Path], known: Sequence[str], tally: Tally) -> dict[Path, str]:
    """The class of each file that has one, or nothing where the folders are no classes."""
    paths = {file: file.relative_to(folder).parts[:-1] for file in files}
    if known:
        names = set(map(folded, known))
        found = {file: part for file, parts in paths.items() for part in parts if folded(part) in names}
    else:
        depth = _depth_of_classes(list(paths.values()), tally)
        found = {file: parts[depth] for file, parts in paths.items() if depth is not None and len(parts) > depth}
    for file in files if found else ():
        if file not in found:
            tally.add("left out, for lying in no class's folder", name_in(folder, file))
    return found


def _depth_of_classes(paths: list[tuple[str, ...]], tally: Tally) -> int | None:
    """Below any folder that holds them all, and below splits such as train and val."""
    for depth in range(max(map(len, paths))):
        counts = Counter(parts[depth] for parts in paths if len(parts) > depth)
        if len(counts) == 1 or all(map(_SPLIT.fullmatch, counts)):
            continue
        below = Counter(name for _, name in {parts[depth : depth + 2] for parts in paths if len(parts) > depth + 1})
        shared = sorted(name for name, count in below.items() if count > 1 and not _SPLIT.fullmatch(name))
        if len(shared) > 1 and 2 * len(shared) > len(below):
            cause = f"the classes may be {some(sorted(counts))} or {some(shared)}. Name them with --classes"
        elif 2 * counts.total() <= len(paths):
            cause = f"only {counts.total():,} of the {len(paths):,} files lie in one"
        else:
            return depth
        tally.warnings.append(f"The folders give no labels, since {cause}.")
        break
    return None
