"""Arm's streams, damaged in one place at a time. `docs/simulator.md` has the figures."""

from collections import Counter

import numpy as np
import pytest

from difftest.formats.commands import DMA_WAIT, KERNEL_WAIT, operations, read_payload

from .damage import check, damages, is_refused

REFUSED = {DMA_WAIT: (246, 246), KERNEL_WAIT: (157, 173), "BLOCKDEP": (413, 444), "IFM_IB_END": (307, 307)}


def tally(shared, share):
    rng, tried, refused = np.random.default_rng(0), Counter(), Counter()
    for path in sorted((shared / "u55-vectors").glob("*.npz")):
        with np.load(path) as vector:
            stream = read_payload(vector["driver_payload"].tobytes())
        commands = list(operations(stream))
        check(commands, stream.npu)
        for kind, damaged in damages(commands):
            if rng.random() < share:
                tried[kind] += 1
                refused[kind] += is_refused(damaged, stream.npu)
    return {kind: (refused[kind], tried[kind]) for kind in tried}


def test_a_sample_of_the_damage_is_refused(shared):
    assert tally(shared, 0.15) == {
        DMA_WAIT: (40, 40),
        KERNEL_WAIT: (15, 19),
        "BLOCKDEP": (59, 66),
        "IFM_IB_END": (42, 42),
    }


@pytest.mark.nightly
def test_all_of_the_damage(shared):
    assert tally(shared, 1) == REFUSED
