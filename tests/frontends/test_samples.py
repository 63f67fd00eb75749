import itertools

import numpy as np
import pytest
import torch

from difftest.errors import InputError
from difftest.frontends import counts, given, program
from difftest.frontends.contradictions import contradictions
from difftest.frontends.labels import read_labels
from difftest.frontends.pytorch import model_of
from difftest.frontends.sampling import sample
from difftest.frontends.sources import Data
from difftest.frontends.synthetic import draw_like
from difftest.models.signals import Scene

EXAMPLE = np.zeros((1, 3, 4, 5), np.float32)
DATA = np.random.default_rng(0).standard_normal((12, 3, 4, 5))


def drawn(example, count=64):
    return draw_like(np.asarray(example), count, np.random.default_rng(1))


def read_samples(path, examples, names):
    return given.read_samples(Data(path), list(map(given.Port, names, examples))).inputs


def test_synthetic_samples_keep_the_examples_range_and_moments():
    rng = np.random.default_rng(0)
    for example in (
        rng.uniform(0, 255, (1, 3, 16, 16)),
        rng.normal(5, 2, (1, 500)),
        rng.normal(size=(1, 4, 99)).clip(0),
    ):
        samples = drawn(example)
        assert example.min() - 1e-4 <= samples.min() <= samples.max() <= example.max() + 1e-4
        assert (samples.mean(), samples.std()) == pytest.approx((example.mean(), example.std()), rel=0.05)
    assert set(drawn([[3, 6]]).flat) == {3, 4, 5, 6}
    assert drawn(EXAMPLE).std() == pytest.approx(1, abs=0.1)
    assert drawn(EXAMPLE + 2).min() > 0 < drawn(EXAMPLE + 2).std()
    assert drawn(np.float32(0.5)).shape == (64,)


@pytest.mark.parametrize("shape", [(1, 1, 49, 10), (1, 3, 32, 32), (1, 6, 128)])
def test_synthetic_samples_are_structured_only_if_the_example_is(shape):
    def pooled(samples):  # 1 for white noise
        return samples.reshape(64, shape[1], -1).mean(2).std(0).mean() * np.sqrt(np.prod(shape[2:]))

    rng = np.random.default_rng(0)
    assert pooled(drawn(rng.standard_normal(shape))) == pytest.approx(1, abs=0.25)
    assert pooled(drawn(Scene(shape).draw(rng))) > 3


def test_counts_follow_the_work():
    assert counts.for_synthetic(counts.Work(8_000, 4_000, 4_000, 12_000, 2, 600_000)) == (16, 8, 12)
    assert counts.for_synthetic(counts.Work(3_000, 2_990, 10, 100_000, 20, 2_000_000)) == (93, 32, 128)
    assert counts.for_synthetic(counts.Work(2_020, 20, 2_000, 4_000, 1, 40_000)) == (256, 8, 12)
    large = counts.Work(150_000, 149_000, 1_000, 20_000_000, 150, 300_000_000)
    assert (counts.for_synthetic(large), counts.for_synthetic(large, is_final=True)) == ((8, 2, 4), (8, 2, 15))


def test_labels_get_as_many_held_out_samples_as_a_bound():
    work = counts.Work(3_000, 2_990, 10, 1_000_000, 20, 14_000_000)  # a tenth of a second each
    plain, labelled, bounded = (counts.for_given(work, 5_000, *each)[2] for each in [(0, 0), (1, 0), (0, 1)])
    assert (plain, labelled, bounded) == pytest.approx((300, 1_200, 1_200), abs=1)


def test_every_way_to_save_samples_reads_the_same(tmp_path):
    np.save(tmp_path / "batch.npy", DATA)
    np.save(tmp_path / "stacked.npy", np.asfortranarray(DATA[:, None].astype(">f4")))
    np.savez_compressed(tmp_path / "named.npz", labels=np.arange(12), x=DATA)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/._0.npy").write_text("a Mac's")
    for index, each in enumerate(DATA):
        np.save(tmp_path / f"folder/{index}.npy", each if index % 2 else each[None])
    for name in ("batch.npy", "stacked.npy", "named.npz", "folder"):
        [samples] = read_samples(tmp_path / name, [EXAMPLE], ["x"])
        np.testing.assert_array_equal(samples, DATA[:, None].astype(np.float32), strict=True)


def test_several_inputs_go_by_name(tmp_path):
    path = tmp_path / "both.npz"
    np.savez(path, b=DATA + 9, a=DATA)
    a, b = read_samples(path, [EXAMPLE] * 2, ["a", "b"])
    assert a.mean() < 1 < b.mean()
    for arrays, cause in [({"a": DATA}, "each of a, b"), ({"a": DATA, "b": DATA[:5]}, "12 for a, 5 for b")]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=cause):
            read_samples(path, [EXAMPLE] * 2, ["a", "b"])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (DATA[..., :2], r"needs \[N, 1, 3, 4, 5\] or \[N, 3, 4, 5\]"),
        (DATA.transpose(0, 2, 3, 1), "channels last"),
        (DATA * np.nan, "NaN"),
        (DATA * 1e60, "infinite"),
        (DATA[:0], "holds 0 samples"),
        (DATA.astype(str), "not real numbers"),
        (DATA.astype(object), "not a complete"),
    ],
)
def test_bad_samples_are_named(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=cause):
        read_samples(tmp_path / "x.npy", [EXAMPLE], ["x"])


CLASSES = [2, 0, 3, 1, 0, 2] * 10
NAMES = ["cat", "dog", "sea lion", "yak"]


def labels_of(path, truth=CLASSES):
    scores = np.eye(4, dtype=np.float32)[truth][:, None]
    labels, warnings, _ = read_labels(path, [1] * len(truth), scores[0], lambda: scores)
    return labels.reshape(-1).tolist(), warnings


@pytest.mark.parametrize(
    ("heading", "row", "end"),
    [
        ("\ufeff", "{number}", "\r\n\r\n"),
        ("label\n", "{number}", "\n"),
        ("sep=,\nExported on Monday,\nfile,label\n", "clip.wav,{number}", "\n"),
        ("file,,label\n", "clip.wav,,{number}", "\n"),
        ("", "{number}", " "),
        ("", "{number}", ";"),
        ("", "{number}", ", "),
        ("", "{number:.18e}", "\n"),
        ("", "{name}", "\n"),
        ("animal\n", '"{name}"', "\n"),
        ("file;class\n", "{index}.png;{name};", "\r\n"),
        (",0\n", "{index},{number}", "\n"),
        ("", "{index}.png\t{number}", "\n"),
        ("", "{index}.png {number}", "\n"),
        ("", "{hot}", "\n"),
        ("cat,dog,sea lion,yak\n", "{hot}", "\n"),
    ],
)
def test_every_way_to_write_labels_reads_the_same(tmp_path, heading, row, end):
    rows = [
        row.format(index=i, number=n, name=NAMES[n], hot=",".join(str(int(n == each)) for each in range(4)))
        for i, n in enumerate(CLASSES)
    ]
    (tmp_path / "y.csv").write_bytes((heading + end.join(rows) + end).encode())
    assert labels_of(tmp_path / "y.csv")[0] == CLASSES


def test_labels_in_arrays(tmp_path):
    np.save(tmp_path / "hot.npy", np.eye(4)[CLASSES])
    np.save(tmp_path / "names.npy", np.array(NAMES)[CLASSES])
    np.savez(tmp_path / "all.npz", np.zeros((60, 3, 2)), CLASSES, NAMES)
    np.savez(tmp_path / "named.npz", ids=np.arange(60), y_test=CLASSES)
    assert [labels_of(path)[0] for path in tmp_path.iterdir()] == [CLASSES] * 4


def test_names_out_of_alphabetical_order_follow_the_float_model_and_say_so(tmp_path):
    (tmp_path / "y.txt").write_text("\n".join(NAMES[3 - number] for number in CLASSES))
    labels, [warning] = labels_of(tmp_path / "y.txt")
    assert (labels, "yak is 0" in warning, "agreement and not top-1" in warning) == (CLASSES, True, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 2", "2 labels for 3"),
        ("1 2 4", "count from 0"),
        ("1\n2\nx", "mixes"),
        ("1,1\n1,1\n2,2", "2 columns"),
        ("a,1\nb,\nc,2", "'b' lacks a value"),
        ("a,1\nb,2", "it has 2 rows"),
    ],
)
def test_bad_labels_are_named(tmp_path, content, cause):
    (tmp_path / "y.txt").write_text(content)
    with pytest.raises(InputError, match=cause):
        labels_of(tmp_path / "y.txt", [0, 1, 2])


def test_extra_arrays_are_passed_over(tmp_path):
    np.savez(tmp_path / "set.npz", labels=np.arange(12), images=DATA, mean=DATA.mean())
    assert read_samples(tmp_path / "set.npz", [EXAMPLE], ["x"])[0].shape == (12, *EXAMPLE.shape)


def test_any_damage_to_a_header_is_bad_input(tmp_path):
    np.save(tmp_path / "x.npy", DATA)
    whole = (tmp_path / "x.npy").read_bytes()
    refused = 0
    for position, byte in itertools.product(range(80), b"\0(\n'9"):
        (tmp_path / "x.npy").write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
        try:
            read_samples(tmp_path / "x.npy", [EXAMPLE], ["x"])
        except InputError:
            refused += 1
    assert refused > 300


def test_samples_that_contradict_the_example_are_warned_of():
    rng = np.random.default_rng(0)
    unit, signed = rng.random((30, 1, 64)), rng.normal(0, 3, (30, 1, 64))
    assert contradictions([unit, signed], [unit[0], signed[0]], ["a", "b"]) == []
    assert contradictions([unit * 255], [np.zeros((1, 64))], ["a"]) == []
    [scaled] = contradictions([unit * 255], [unit[0]], ["a"])
    assert "to 255, but its example" in scaled
    [swapped] = contradictions([signed, unit], [unit[0], signed[0]], ["a", "b"])
    assert "may be swapped" in swapped


@pytest.mark.parametrize("count", [1, 5, 200])
def test_given_samples_are_split_apart_with_their_labels(tmp_path, count):
    model = model_of(program.from_factory((torch.nn.ReLU(), torch.ones(1, 200))))
    np.save(tmp_path / "x.npy", np.eye(200)[:count])
    np.save(tmp_path / "y.npy", np.arange(count))
    sampled = sample(model, Data(tmp_path / "x.npy", tmp_path / "y.npy"))
    batches = sampled.samples.fit, sampled.samples.validate, sampled.samples.report
    assert all((batch.outputs[0].argmax(2) == batch.labels).all() for batch in batches)
    seen = [label for batch in batches for label in batch.labels.flat]
    assert sorted(seen) == (list(range(count)) if count > 1 else [0, 0, 0])
    assert any("Too few" in warning for warning in sampled.warnings) == (count < 200)
