"""The PyTorch half of the `tflite` leg: the model as plain data, for the twin to be built from."""

from torch.export import ExportedProgram

from difftest import stage
from difftest.graph import layout
from difftest.graph.from_torch import lift
from difftest.graph.ir import Graph


def run(program: ExportedProgram, keep_io: bool) -> Graph:
    stage.enter("twin")
    return (layout.cancel_transposes if keep_io else layout.channels_last)(lift(program))
