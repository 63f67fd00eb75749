import numpy as np
import pytest
import torch

from difftest.errors import InputError
from difftest.frontends import counts, given, program
from difftest.frontends.sampling import sample
from difftest.frontends.sources import Data
from difftest.frontends.synthetic import draw_like
from difftest.models.signals import Scene

EXAMPLE = np.zeros((1, 3, 4, 5), np.float32)
DATA = np.random.default_rng(0).standard_normal((12, 3, 4, 5))


def drawn(example, count=64):
    return draw_like(np.asarray(example), count, np.random.default_rng(1))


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
    assert counts.for_synthetic(counts.Work(150_000, 149_000, 1_000, 20_000_000, 150, 300_000_000)) == (8, 2, 4)


def test_every_way_to_save_samples_reads_the_same(tmp_path):
    np.save(tmp_path / "batch.npy", DATA)
    np.save(tmp_path / "stacked.npy", np.asfortranarray(DATA[:, None].astype(">f4")))
    np.savez_compressed(tmp_path / "named.npz", labels=np.arange(12), x=DATA)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/._0.npy").write_text("a Mac's")
    for index, each in enumerate(DATA):
        np.save(tmp_path / f"folder/{index}.npy", each if index % 2 else each[None])
    for name in ("batch.npy", "stacked.npy", "named.npz", "folder"):
        [samples] = given.read_samples(tmp_path / name, [EXAMPLE], ["x"])
        np.testing.assert_array_equal(samples, DATA[:, None].astype(np.float32), strict=True)


def test_several_inputs_go_by_name(tmp_path):
    path = tmp_path / "both.npz"
    np.savez(path, b=DATA + 9, a=DATA)
    a, b = given.read_samples(path, [EXAMPLE] * 2, ["a", "b"])
    assert a.mean() < 1 < b.mean()
    for arrays, cause in [({"a": DATA}, "each of a, b"), ({"a": DATA, "b": DATA[:5]}, "12 for a, 5 for b")]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=cause):
            given.read_samples(path, [EXAMPLE] * 2, ["a", "b"])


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
        given.read_samples(tmp_path / "x.npy", [EXAMPLE], ["x"])


def test_labels(tmp_path):
    text, scores = tmp_path / "y.txt", np.zeros((1, 4), np.float32)
    text.write_bytes(b"\xef\xbb\xbf2\r\n0\r\n\r\n3\r\n")
    np.save(tmp_path / "hot.npy", np.eye(4)[[2, 0, 3]])
    for path in (text, tmp_path / "hot.npy"):
        assert given.read_labels(path, 3, scores).tolist() == [[2], [0], [3]]
    for content, cause in [("1 2", "2 labels for 3"), ("1 2 4", "count from 0"), ("a b c", "class numbers")]:
        text.write_text(content)
        with pytest.raises(InputError, match=cause):
            given.read_labels(text, 3, scores)


@pytest.mark.parametrize("count", [1, 5, 200])
def test_given_samples_are_split_apart_with_their_labels(tmp_path, count):
    model = program.from_factory((torch.nn.ReLU(), torch.ones(1, 200)))
    np.save(tmp_path / "x.npy", np.eye(200)[:count])
    np.save(tmp_path / "y.npy", np.arange(count))
    sampled = sample(model, Data(tmp_path / "x.npy", tmp_path / "y.npy"))
    batches = vars(sampled.samples).values()
    assert all((batch.outputs[0].argmax(2) == batch.labels).all() for batch in batches)
    seen = [label for batch in batches for label in batch.labels.flat]
    assert sorted(seen) == (list(range(count)) if count > 1 else [0, 0, 0])
    assert any("Too few" in warning for warning in sampled.warnings) == (count < 200)
