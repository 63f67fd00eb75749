"""Where a program's accuracy is lost: its layers, by what the outputs would gain if each were exact."""

import math
from collections import Counter
from typing import Literal

from difftest.ir.node import Origin
from difftest.numerics.samples import Samples
from difftest.quantise.calibrate import Quantised
from difftest.records.schema import Limiter
from difftest.search import accuracy
from difftest.search.yardstick import affordable

_MOST_NAMED, _MOST_SAMPLES = 8, 64
_LEAST_SHARE, _MOST_SHARE = 0.02, 0.999


def limiters(model: Quantised, samples: Samples) -> list[Limiter]:
    batch = affordable(model.graph, samples.calibration, least=2, share=0.1).first(_MOST_SAMPLES)
    found = accuracy.sensitivity_on(model, batch, samples.slices)
    noise = Counter[tuple[Origin, Literal["result", "weights"], int]]()
    for node, figure in found.rounding.items():
        origin = node.origin if node.inputs else Origin(op=f"input {model.graph.inputs.index(node)}")
        noise[origin, "result", model.encodings[node].bits] += figure  # type: ignore[assignment]
    for node, figure in found.weights.items():
        noise[node.origin, "weights", 8] += figure  # type: ignore[assignment]
    total = noise.total()
    return [
        {
            "module": origin.module,
            "source": origin.source,
            "op": origin.op,
            "part": part,
            "bits": bits,
            "gain_db": round(-10 * math.log10(1 - min(figure / total, _MOST_SHARE)), 1),
        }
        for (origin, part, bits), figure in noise.most_common(_MOST_NAMED)
        if figure > _LEAST_SHARE * total
    ]
