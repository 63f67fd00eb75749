"""Samples as people keep them: folders of images and sounds, functions, data sets and loaders."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import wavfile
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from difftest.api import samples_as_files
from difftest.errors import InputError
from difftest.frontends.given import Port, read_samples
from difftest.settings import Settings

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
IMAGE = np.zeros((1, 3, 6, 8), np.float32)


def read(example, calibration, streams=False, **options):
    with samples_as_files({"calibration": calibration, **options}) as given:
        return read_samples(Settings.of(**given).data, [Port("x", example)], streams)


@pytest.fixture
def images(tmp_path):
    for name, pixels in zip(("cat/2.png", "cat/10.PNG", "dog/a.bmp", "dog/b.png"), PIXELS, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).convert("RGBA" if "b." in name else "RGB").save(tmp_path / name)
    for litter in ("cat/._2.png", ".DS_Store", "dog/Thumbs.db"):
        (tmp_path / litter).write_bytes(b"litter")
    return tmp_path


def test_class_folders_give_labels_and_the_stated_range_is_applied(images):
    found = read(IMAGE, images, sample_range="-1:1")
    np.testing.assert_allclose(found.inputs[0][:, 0], PIXELS.transpose(0, 3, 1, 2) / 127.5 - 1, atol=1e-6)
    assert found.labels.tolist() == ["cat", "cat", "dog", "dog"]
    assert found.preparation == "4 images as RGB, from -1 for black to 1 for white"


def test_bytes_need_no_range_and_keep_the_model_s_layout(images):
    assert np.array_equal(read(np.zeros((1, 6, 8, 3), np.uint8), images).inputs[0][:, 0], PIXELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--sample-range"),
        ({"sample_range": "0:1"}, "--sample-size 3x4"),
        ({"sample_range": "0:1", "sample_size": 5}, "model's own, 3x4"),
    ],
)
def test_preprocessing_is_never_guessed(images, options, message):
    with pytest.raises(InputError, match=message):
        read(IMAGE[..., :3, :4], images, **options)


def test_a_stated_size_resizes(images):
    assert read(IMAGE[:, :1, :3, :4], images, sample_range=(0, 1), sample_size="3x4").inputs[0].shape == (4, 1, 1, 3, 4)


def test_a_damaged_file_is_named(images):
    (images / "dog/c.jpg").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"c\.jpg cannot be read"):
        read(IMAGE, images, sample_range="0:1")


def test_the_users_function_prepares_each_file(images, tmp_path_factory):
    file = tmp_path_factory.mktemp("code") / "steps.py"
    file.write_text(
        "import numpy as np\ndef named(path):\n    return np.full(2, len(path.stem))\n\ndef broken(path):\n    1 / 0\n"
    )
    assert read(np.zeros((1, 2), np.float32), images, preprocess=f"{file}:named").inputs[0][:, 0, 0].tolist() == [
        1,
        2,
        1,
        1,
    ]
    with pytest.raises(InputError, match=r"broken\('2.png'\) raised ZeroDivisionError.*steps.py:6"):
        read(IMAGE, images, preprocess=f"{file}:broken")


def test_every_kind_of_wav_file_has_the_same_full_scale(tmp_path):
    wave = np.sin(np.arange(40)) / 2
    stored = wave * 2**15, wave * 2**31, wave * 128 + 128, wave, np.stack([wave, wave], 1)
    for index, (values, kind) in enumerate(zip(stored, ("i2", "i4", "u1", "f4", "f4"), strict=True)):
        wavfile.write(tmp_path / f"{index}.wav", 8000, values.astype(kind))
    example = np.zeros((1, 1, 16), np.float32)
    np.testing.assert_allclose(
        read(example, tmp_path, sample_range="-1:1", sample_size=16).inputs[0][:, 0, 0], [wave[:16]] * 5, atol=0.01
    )
    framed = read(example, tmp_path, streams=True, sample_range="-1:1")
    assert (framed.lengths, framed.inputs[0].shape) == ([2] * 5, (10, 1, 1, 16))
    wavfile.write(tmp_path / "9.wav", 16000, wave.astype("f4"))
    with pytest.raises(InputError, match=r"9\.wav is at 16000 Hz"):
        read(example, tmp_path, sample_range="-1:1", sample_size=16)


X, Y = torch.randn(10, 3), torch.arange(10)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


@pytest.mark.parametrize(
    "source",
    [
        lambda: TensorDataset(X, Y),
        lambda: DataLoader(TensorDataset(X, Y), batch_size=3),
        Stream,
        lambda: ({"label": y, "features": x[None]} for x, y in zip(X, Y, strict=True)),
    ],
    ids=["Dataset", "DataLoader", "IterableDataset", "dictionaries"],
)
def test_an_iterable_gives_its_samples_and_labels(source):
    found = read(np.zeros((1, 3), np.float32), source())
    assert (found.inputs[0][:, 0].tolist(), found.labels.tolist()) == (X.tolist(), Y.tolist())


def test_an_endless_iterable_is_cut_short_and_an_empty_one_refused():
    found = read(np.zeros((1, 3), np.float32), itertools.cycle(X))
    assert (len(found.inputs[0]), found.labels, len(found.warnings)) == (4096, None, 1)
    with pytest.raises(InputError, match="gave nothing"):
        read(IMAGE, iter([]))


@pytest.mark.parametrize("source", [lambda x: x, lambda x: [x[:5], x[5:]], lambda x: {"x": x}])
def test_bfloat16_is_taken_as_its_values(source):
    found = read(np.zeros((1, 3), np.float32), source(X.bfloat16()))
    assert found.inputs[0][:, 0].tolist() == X.bfloat16().tolist()


@pytest.mark.parametrize("key", ["x", "features"])
def test_a_batch_s_other_keys_are_passed_over(key):
    extra = {"boxes": [[1, 2], [3]], "masks": [X[:1], X], "path": ["a", "b"], "more": None, "id": torch.arange(2)}
    found = read(np.zeros((1, 3), np.float32), [{**extra, key: X[at : at + 2], "y": Y[at : at + 2]} for at in (0, 2)])
    assert (found.inputs[0][:, 0].tolist(), found.labels.tolist()) == (X[:4].tolist(), [0, 1, 2, 3])


def test_a_batch_whose_input_is_in_doubt_has_its_keys_listed():
    with pytest.raises(InputError, match=r"inputs \(x\), but has the keys left, right, label"):
        read(np.zeros((1, 3), np.float32), [{"left": X, "right": X, "label": Y}])


def only(folder, name, image):
    image.save(folder / name)
    return read(IMAGE, folder, sample_range="0:1")


def test_ink_on_transparency_lies_on_white_and_is_counted(tmp_path):
    ink = np.dstack([np.zeros_like(PIXELS[0]), PIXELS[0, ..., 0]])
    found = only(tmp_path, "a.png", Image.fromarray(ink))
    np.testing.assert_allclose(found.inputs[0][0, 0, 1], 1 - PIXELS[0, ..., 0] / 255, atol=1e-6)
    assert found.warnings == ["1 file is partly transparent, and laid on a white background (a.png)."]
    ink[..., :3] = 255
    with pytest.raises(InputError, match="shows nothing on a white background"):
        only(tmp_path, "a.png", Image.fromarray(ink))


@pytest.mark.parametrize(
    ("name", "kind", "white"), [("a.tif", "f4", 1), ("a.tif", "u2", 65535), ("a.png", "u2", 65535)]
)
def test_deep_images_keep_their_values(tmp_path, name, kind, white):
    shares = PIXELS[0, ..., 0] / 256
    found = only(tmp_path, name, Image.fromarray((shares * white).astype(kind)))
    np.testing.assert_allclose(found.inputs[0][0, 0], [shares] * 3, atol=2e-5)


@pytest.mark.parametrize("kind", ["f4", "i4"])
def test_an_image_with_no_agreed_white_is_refused(tmp_path, kind):
    with pytest.raises(InputError, match=r"a\.tif holds .*does not say which is white"):
        only(tmp_path, "a.tif", Image.fromarray(PIXELS[0, ..., 0].astype(kind)))


def test_every_usual_kind_of_picture_is_read(tmp_path):
    orange = Image.new("RGB", (8, 6), (200, 100, 50))
    for name, kind in (("a.jfif", "JPEG"), ("b.gif", "GIF"), ("c.avif", "AVIF")):
        orange.save(tmp_path / name, kind)
    shutil.copy(Path(__file__).with_name("orange.heic"), tmp_path / "d.HEIC")
    found = read(IMAGE, tmp_path, sample_range="0:255")
    np.testing.assert_allclose(found.inputs[0].mean((1, 3, 4)), [[200, 100, 50]] * 4, atol=4)


@pytest.mark.parametrize(
    ("kept", "message"), [(44, "truncated"), (400, "truncated: it has 400 of the 844"), (9, "trunc")]
)
def test_a_truncated_sound_is_refused(tmp_path, kept, message):
    wavfile.write(file := tmp_path / "a.wav", 8000, np.ones(400, np.int16))
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=message):
        read(np.zeros((1, 400), np.float32), tmp_path, sample_range="-1:1", sample_size=400)


def test_sounds_that_are_cut_or_padded_are_counted(tmp_path):
    for length in (3, 4, 8, 9):
        wavfile.write(tmp_path / f"{length}.wav", 8000, np.ones(length, np.int16))
    assert read(np.zeros((1, 8), np.float32), tmp_path, sample_range="-1:1", sample_size=8).warnings == [
        "2 files are padded with silence to 8 values (3.wav, 4.wav).",
        "1 file is cut to 8 values (9.wav).",
    ]
