"""Models as their makers publish them, each measured through `difftest.load` on data that the tool did not see.

`pytest -s` prints the figures of docs/results.md.
"""

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.io import wavfile

import difftest
from difftest.execute.tflite import load_kernels
from difftest.formats.tflite import TfliteFile
from difftest.frontends.files import read
from difftest.frontends.sources import Data, Saved
from difftest.numerics.score import decibels
from difftest.records.margins import NUMERICS_DB

pytestmark = pytest.mark.nightly
# The most that each count of cycles may be, over the file's own.
TARGETS = {
    "blazeface_front_128": 0.6,
    "face_landmarks_192": 0.5,
    "fomo_face_detection": 0.85,
    "movenet_singlepose_192": 0.9,
}
TINY = """ad01_int8 dtln_noise_suppression kws_ref_model micro_speech_quantized person_detect pretrainedResnet_quant
    str_ww_ref_model trained_lstm_int8 vww_96_int8"""


def sqnr(expected, actual):
    return float(decibels(np.square(expected).sum(), np.square(expected - actual).sum()))


def photographs(shared, side, places):
    files = [shared / f"trained/photos/{place:03}.jpg" for place in places]
    return np.array([Image.open(file).convert("RGB").resize((side, side), Image.BICUBIC) for file in files], np.float32)


def assert_as_good_as_the_file(record):
    tuned, file = record["legs"]["tuned"], record["legs"]["tflite"]
    figures = [f"{leg[name]:,.0f}" for name in ("cycles", "stream_cycles", "sqnr_db") for leg in (file, tuned)]
    print("", record["case"], *figures, sep=" | ")
    assert (record["verdict"], record["usable"]["ok"], tuned["cpu_ops"]) == ("parity", True, []), record["reason"]
    assert tuned["cycles"] <= file["cycles"]


@pytest.mark.parametrize("name", TINY.split())
def test_an_integer_file_needs_no_samples(compiled, shared, name):
    assert_as_good_as_the_file(compiled(shared / f"tflite/{name}.tflite", reference=True, advice=False))


def on_photographs(shared, file, program):
    """The SQNR of each output, of the file on LiteRT and then of the program."""
    model = read(Saved(file.stem, file, format="tflite"), Data())
    [x], kernels = model.graph.inputs, load_kernels(file.read_bytes())
    [port], ports = TfliteFile(file.read_bytes()).io()
    codes, encoding = photographs(shared, x.shape[1], range(40))[:, None] - 128, x.request.encoding
    real = (codes - encoding.zero_point) * np.float32(encoding.scale)
    stored = {"int8": codes, "uint8": codes + 128, "float32": real}[port.dtype].astype(port.dtype)
    theirs = zip(*(kernels.run([each]) for each in stored), strict=True)
    theirs = [(np.float32(y) - (to.zero_point or 0)) * (to.scale or 1) for y, to in zip(theirs, ports, strict=True)]
    ours = program(real[:, 0])
    expected = model.run([real])
    return [
        [sqnr(want, np.reshape(got, want.shape)) for want, got in zip(expected, outputs, strict=True)]
        for outputs in (theirs, ours if len(expected) > 1 else [ours])
    ]


@pytest.mark.parametrize("name", TARGETS)
def test_a_model_for_phones_is_quicker_and_as_accurate_on_photographs(compiled, shared, tmp_path, name):
    file = shared / f"published/{name}.tflite"
    record = compiled(file, reference=True, advice=False, out=tmp_path)
    assert_as_good_as_the_file(record)
    tuned, own = record["legs"]["tuned"], record["legs"]["tflite"]
    theirs, ours = on_photographs(shared, file, difftest.load(tmp_path / name))
    print("on photographs:", np.round(ours, 1), "against", np.round(theirs, 1))
    assert min(np.subtract(ours, theirs)) >= -NUMERICS_DB
    assert tuned["ram_bytes"] <= own["ram_bytes"]
    assert tuned["stream_cycles"] <= TARGETS[name] * own["stream_cycles"]
    assert tuned["cycles"] <= TARGETS[name] * own["cycles"]


def test_a_float_file_is_calibrated_on_real_images(compiled, shared):
    images = np.load(shared / "trained/images.samples.npy")[:600].astype(np.float32)
    images = images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    file = shared / "tflite/pretrainedResnet.tflite"
    assert_as_good_as_the_file(compiled(file, calibration=images, reference=True, advice=False))


def objects(packed, threshold):
    """The class and the box of each object, decoded as FastestDet's own example does."""
    side = packed.shape[-1]
    scores = packed[0].clip(0) ** 0.6 * packed[5:].max(0).clip(0) ** 0.4
    found = []
    for row, column in sorted(np.argwhere(scores > threshold).tolist(), key=lambda cell: -scores[*cell]):
        cell = packed[:, row, column]
        centre, size = np.add([column, row], np.tanh(cell[1:3])) / side, 1 / (1 + np.exp(-cell[3:5]))
        box = np.concatenate([centre - size / 2, centre + size / 2])
        if all(overlap(box, other) <= 0.45 for _, other in found):
            found.append((cell[5:].argmax(), box))
    return found


def overlap(a, b):
    common = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return common / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - common)


def matches(these, those, threshold, their_threshold):
    """For each object of `these` outputs, whether `those` have it."""
    return [
        any(kind == other_kind and overlap(box, other) > 0.5 for other_kind, other in objects(theirs, their_threshold))
        for own, theirs in zip(these, those, strict=True)
        for kind, box in objects(own, threshold)
    ]


def test_fastestdet_finds_the_float_models_objects(compiled, shared, tmp_path):
    images = photographs(shared, 352, range(300))[..., ::-1].transpose(0, 3, 1, 2) / 255
    file, unseen = shared / "published/FastestDet.onnx", images[100:]
    record = compiled(file, calibration=images[:100], runtime="tflm", advice=False, out=tmp_path)
    session = onnxruntime.InferenceSession(file)
    expected = [session.run(None, {session.get_inputs()[0].name: image[None]})[0][0] for image in unseen]
    actual = difftest.load(tmp_path / "FastestDet")(unseen)
    # An object at the threshold may fall on either side of it.
    found, real = matches(expected, actual, 0.65, 0.55), matches(actual, expected, 0.65, 0.55)
    strictly, cycles = np.mean(matches(expected, actual, 0.65, 0.65)), record["legs"]["tuned"]["cycles"]
    print(f"\n{cycles:,} cycles; {sum(found)} of {len(found)} found ({strictly:.0%}); {sum(real)} of {len(real)} real")
    assert (record["usable"]["ok"], record["legs"]["tuned"]["cpu_ops"]) == (True, [])
    assert len(found) > 30
    assert min(np.mean(found), np.mean(real)) >= 0.9


def recording(path):
    return wavfile.read(path)[1] / np.float32(32768)


def float_stream(file, frames):
    """The first output at each step. The other outputs feed the other inputs, in order."""
    session = onnxruntime.InferenceSession(file)
    ports, results = session.get_inputs(), []
    states = [np.zeros([size if isinstance(size, int) else 1 for size in port.shape], "f4") for port in ports[1:]]
    for frame in frames:
        result, *states = session.run(None, {port.name: x for port, x in zip(ports, [frame, *states], strict=True)})
        results.append(result)
    return np.array(results)


def npu_stream(program, frames):
    program.reset()
    return np.array([program(frame) for frame in frames])


def test_gtcrn_cleans_its_recording_in_closed_loop(compiled, shared, tmp_path):
    sound = np.pad(recording(shared / "published/gtcrn_noisy.wav"), 256, "reflect")
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(sound, 512)[::256] * np.hanning(513)[:-1] ** 0.5)
    frames = np.stack([spectra.real, spectra.imag], -1).astype(np.float32).reshape(-1, 1, 257, 1, 2)
    file, seen = shared / "published/gtcrn_simple.onnx", frames[:400].reshape(8, 50, *frames.shape[1:])
    record = compiled(file, calibration=seen, runtime="tflm", advice=False, out=tmp_path)
    expected, actual = float_stream(file, frames), npu_stream(difftest.load(tmp_path / "gtcrn_simple"), frames)
    figure, tuned = sqnr(expected[400:], actual[400:]), record["legs"]["tuned"]
    print(
        f"\n{tuned['cycles']:,} cycles; {figure:.1f} dB; the noisy input has {sqnr(expected[400:], frames[400:]):.1f}"
    )
    assert (record["usable"]["ok"], tuned["cpu_ops"]) == (True, [])
    assert figure >= 25


def test_silero_hears_quiet_speech(compiled, shared, tmp_path):
    sound = np.pad(recording(shared / "published/silero_speech.wav"), (64, 0))
    frames = np.lib.stride_tricks.sliding_window_view(sound, 576)[::512, None]
    seen = np.concatenate([frames[:1200], frames[:1200] / 10]).reshape(24, 100, 1, 576)
    file = shared / "published/silero_vad_16k.onnx"
    record = compiled(file, calibration=seen, runtime="tflm", advice=False, out=tmp_path)
    program, agreement = difftest.load(tmp_path / "silero_vad_16k"), {}
    for level in (0, -20, -32):
        unseen = frames[1200:] * np.float32(10 ** (level / 20))
        agreement[level] = np.mean((float_stream(file, unseen) > 0.5) == (npu_stream(program, unseen) > 0.5))
    print(f"\n{record['legs']['tuned']['cycles']:,} cycles; of {len(unseen)} frames: {agreement}")
    assert (record["usable"]["ok"], record["legs"]["tuned"]["cpu_ops"]) == (True, [])
    assert min(agreement[0], agreement[-20]) >= 0.95
