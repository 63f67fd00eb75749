"""An image file as a model's input."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageOps

from difftest.errors import InputError
from difftest.frontends.tally import Tally

_MODES = {1: "L", 3: "RGB"}

register_heif_opener()


def image_reader(
    shape: tuple[int, ...], size: tuple[int, ...] | None, tally: Tally
) -> tuple[Callable[[Path], np.ndarray], str]:
    """For an input of this `shape`, with 0 for black and 1 for white. `size` is the user's leave to resize."""
    sample = shape[1:]
    if len(sample) != 3 or not (sample[0] in _MODES or sample[2] in _MODES):
        raise InputError(f"an input of {list(shape)} is no grey or RGB image; use --preprocess")
    is_first = sample[0] in _MODES
    channels, height, width = sample if is_first else (sample[2], *sample[:2])
    if size is not None and (size * 2)[:2] != (height, width):
        raise InputError(f"--sample-size must be the model's own, {height}x{width}")

    def read(path: Path) -> np.ndarray:
        image, white = _opened(path, _MODES[channels], tally)
        if image.size != (width, height) and size is None:
            raise InputError(
                f"{path.name} is {image.height}x{image.width}, and the model takes {height}x{width}; give "
                f"--sample-size {height}x{width} to resize the images, or --preprocess to crop them your own way"
            )
        pixels = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
        pixels = np.broadcast_to(pixels, (height, width, channels))
        return (np.moveaxis(pixels, 2, 0) if is_first else pixels) / white

    resized = f", resized to {height}x{width} (bilinear)" if size is not None else ""
    return read, f"images as {'RGB' if channels == 3 else 'grey'}{resized}"


def _opened(path: Path, mode: str, tally: Tally) -> tuple[Image.Image, float]:
    """With its value for white."""
    try:
        with Image.open(path) as opened:
            if getattr(opened, "n_frames", 1) > 1:
                tally.add("read only as far as the first frame", path.name)
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith(("I", "F")):
                return image.convert("F"), _white_of_deep(path, image, opened.format)
            return _opaque(path, image, tally).convert(mode), 255
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error})") from error


def _white_of_deep(path: Path, image: Image.Image, file_format: str | None) -> float:
    """Floats from 0 to 1 and 16-bit integers have a white that everybody agrees on, and the others have none."""
    values = np.asarray(image)
    if image.mode == "F" and 0 <= values.min() <= values.max() <= 1:
        return 1
    if image.mode.startswith("I;16") or (image.mode == "I" and file_format != "TIFF"):
        return 65535
    raise InputError(
        f"{path} holds {values.dtype} values from {values.min():g} to {values.max():g}, and does not say which is "
        "white; save it with 8 or 16 bits or as floats from 0 to 1, or scale it with --preprocess"
    )


def _opaque(path: Path, image: Image.Image, tally: Tally) -> Image.Image:
    """As a viewer shows it. The colour under a transparent pixel means nothing, and is mostly black."""
    if not image.has_transparency_data or np.asarray((image := image.convert("RGBA")).getchannel("A")).min() == 255:
        return image
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(flat).min() == 255:
        raise InputError(
            f"{path} is transparent, and shows nothing on a white background; give it another with --preprocess"
        )
    tally.add("partly transparent, and laid on a white background", path.name)
    return flat
