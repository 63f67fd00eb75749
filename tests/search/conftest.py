import numpy as np
import pytest

from difftest.ir.evaluate import run
from difftest.numerics.samples import Batch, Samples
from difftest.numerics.slices import Slice
from difftest.search import driver
from difftest.search.goals import Bounds, Options
from difftest.targets.target import Target


@pytest.fixture(scope="session")
def search_of():
    """Starts a search of a graph in this process, on normal samples. By default no accuracy is asked of it."""

    def start(graph, bounds=None, count=8, are_real=False, time_limit=None, sliced=False, target=None, **options):
        def batch(seed):
            random = [np.random.default_rng(seed + index) for index in range(len(graph.inputs))]
            inputs = [
                each.normal(size=(count, *x.shape)).astype(np.float32)
                for each, x in zip(random, graph.inputs, strict=True)
            ]
            return Batch(inputs, run(graph, inputs))

        slices = [Slice(index, np.ones(x.shape, bool)) for index, x in enumerate(graph.outputs) if sliced or are_real]
        samples = Samples(batch(10), batch(20), batch(30), slices, are_real=are_real).for_search()
        asked = Options(keep_io=True, **options), bounds or Bounds(sqnr_db=())
        return driver.start(graph, samples, target or Target.named(), *asked, time_limit)

    return start
