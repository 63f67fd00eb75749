import json
import math
import subprocess
import sys
from collections import Counter
from itertools import islice
from random import Random

import pytest
import torch
from hypothesis import given
from torch.utils._pytree import tree_leaves

from difftest.models.fuzzing import draw_examples, operators, smaller, source, strategies
from difftest.models.fuzzing.drawing import draw_graph
from difftest.models.fuzzing.example import KINDS, nodes_of, values_of


@pytest.fixture(scope="module")
def drawn():
    return list(draw_examples(0, 2000))


def build(example):
    names = {}
    exec(source(example), names)
    return names["build"]()


def run_checked(example):
    module, inputs = build(example)
    with torch.no_grad():
        outputs = tree_leaves(module(*inputs))
    values = values_of(example)
    assert [y.shape for y in outputs] == [values[i].shape for i in example["outputs"]], source(example)
    assert all(y.isfinite().all() for y in outputs), source(example)
    assert all(
        each["low"] <= x.min() <= x.max() <= each["high"] for each, x in zip(example["inputs"], inputs, strict=True)
    )
    return outputs


@given(strategies.single_operators())
def test_single_operators_run(example):
    assert len(operators(example)) == 1
    run_checked(example)


@given(strategies.graphs())
def test_graphs_run(example):
    assert 2 <= len(operators(example)) <= 12
    run_checked(example)


@pytest.mark.parametrize("kind", KINDS)
def test_every_spelling_of_a_kind_runs(kind):
    examples = [example for seed in range(12) if (example := draw_graph(Random(seed), 1, kind))]
    assert len(examples) >= 6
    for spelling, example in enumerate(examples):
        example["steps"][0]["spelling"] = spelling
        run_checked(example)


def test_drawn_examples_run_and_their_outputs_vary(drawn):
    outputs = [y for example in drawn[:600] for y in run_checked(example) if y.numel() >= 16]
    assert sum(bool(y.min() == y.max()) for y in outputs) <= len(outputs) / 100


def test_a_seed_fixes_the_sequence_and_the_weights(drawn):
    assert list(islice(draw_examples(0), 30)) == drawn[:30] != list(draw_examples(1, 30))
    assert json.loads(json.dumps(drawn)) == drawn
    assert len(set(map(json.dumps, drawn))) == len(drawn)
    for example in drawn[:20]:
        assert all(map(torch.equal, run_checked(example), run_checked(example)))


def test_another_process_draws_the_same_without_torch(drawn):
    script = (
        "import sys; from difftest.models.fuzzing import *; print([source(each) for each in draw_examples(0, 20)]);"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([source(example) for example in drawn[:20]])


@pytest.mark.parametrize("count", [10, pytest.param(400, marks=pytest.mark.nightly)])
def test_every_smaller_example_runs(drawn, count):
    for example in drawn[:count]:
        for candidate in smaller(example):
            assert candidate != example
            assert len(candidate["steps"]) <= len(example["steps"])
            run_checked(candidate)


def links(example):
    """Each step with the node that makes each of its operands."""
    return [(nodes_of(example)[i], step) for step in example["steps"] for i in step["operands"]]


def settings(example, name, kinds=KINDS):
    return [n for step in example["steps"] if step["kind"] in kinds for n in step["params"].get(name, ())]


def shapes(example):
    return [each["shape"] for each in example["inputs"]]


def rectified_conv_joins_signed_branch(example):
    nodes, values = nodes_of(example), values_of(example)
    return any(
        (before.get("kind"), step["kind"]) == ("relu", "cat")
        and nodes[before["operands"][0]].get("kind") in ("conv", "depthwise")
        and any(values[i].sample.min() < 0 for i in step["operands"])
        for before, step in links(example)
    )


def slice_feeds_last_axis_reduction(example):
    return any(
        before.get("kind") == "slice" and step["kind"] in ("amax", "amin", "mean") and step["params"]["axes"] == [-1]
        for before, step in links(example)
    )


def ranges_differ_a_hundredfold(example):
    widths = [each["high"] - each["low"] for each in example["inputs"]]
    return max(widths) >= 100 * min(widths)


EDGES = {
    "conv_relu_cat": rectified_conv_joins_signed_branch,
    "slice_reduction": slice_feeds_last_axis_reduction,
    "matmul_placed": lambda e: any(a.get("kind") == "matmul" and b["kind"] in ("pad", "cat") for a, b in links(e)),
    "depthwise_stride": lambda e: max(settings(e, "stride", ["depthwise"]), default=0) > 3,
    "wide_kernel": lambda e: max(settings(e, "kernel"), default=0) > 8,
    "near_65536": lambda e: any(65_000 < math.prod(s[i:]) < 68_000 for s in shapes(e) for i in range(len(s))),
    "batch": lambda e: any(len(s) == 4 and s[0] > 1 for s in shapes(e)),
    "unit_axis": lambda e: any(1 in s[1:] for s in shapes(e)),
    "ranges": ranges_differ_a_hundredfold,
    "shared_tensor": lambda e: max(Counter(i for step in e["steps"] for i in step["operands"]).values()) > 1,
    "joined_branches": lambda e: any(len({i for i in s["operands"] if i >= len(e["inputs"])}) > 1 for s in e["steps"]),
    "several_outputs": lambda e: len(e["outputs"]) > 1,
    **{f"rank_{n}": lambda e, n=n: n in map(len, shapes(e)) for n in range(1, 6)},
    **{f"channels_{n}": lambda e, n=n: any(s[1:2] == [n] for s in shapes(e)) for n in (7, 8, 9, 15, 16, 17)},
}


@pytest.mark.parametrize("edge", EDGES)
def test_an_edge_comes_once_in_a_hundred(drawn, edge):
    assert sum(map(EDGES[edge], drawn)) >= len(drawn) / 100


def test_examples_are_mostly_small_and_cover_every_kind(drawn):
    lengths = [len(operators(example)) for example in drawn]
    assert set(lengths) == set(range(1, 13))
    assert 3 <= sum(lengths) / len(drawn) <= 4
    assert sum(max(map(math.prod, shapes(example))) > 20_000 for example in drawn) < 0.06 * len(drawn)
    assert {kind for example in drawn for kind in operators(example)} == set(KINDS)


@pytest.mark.parametrize(
    ("edge", "steps"), [("conv_relu_cat", 4), ("slice_reduction", 2), ("matmul_placed", 2), ("depthwise_stride", 1)]
)
def test_taking_smaller_examples_reaches_the_core(drawn, edge, steps):
    holds = EDGES[edge]
    for example in islice(filter(holds, drawn), 8):
        while (candidate := next(filter(holds, smaller(example)), None)) is not None:
            example = candidate
        assert len(operators(example)) <= steps, source(example)
        assert max(map(math.prod, shapes(example))) <= 100, source(example)
