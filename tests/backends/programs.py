"""From a graph of the IR to its quantised form and its TOSA, with only the required rewrites."""

import numpy as np

from difftest.backends.tosa_writer import TosaWriter
from difftest.ir.graph import Graph
from difftest.passes import PASSES
from difftest.passes.required import legalised
from difftest.quantise.calibrate import Calibration
from difftest.quantise.ranges import EXTREMES
from difftest.targets.capabilities import COMMON


def quantised(x, y, capabilities=COMMON, samples=None):
    graph = legalised(Graph.of([x], [y]), [each.given(capabilities) for each in PASSES])
    samples = np.random.default_rng(0).normal(size=(2, *x.shape)).astype("f") if samples is None else samples
    return Calibration(graph, [samples]).quantise(EXTREMES)


def tosa_of(model):
    writer = TosaWriter(model)
    for node in model.graph.nodes:
        if node.inputs:
            writer.add(node)
    writer.add_output(model.graph.outputs[0])
    return writer.serialised()
