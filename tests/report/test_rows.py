"""A row is one call of one module, in every leg."""

import torch
from torch import nn

from difftest.report import explain


class Unit(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

    def forward(self, x):
        return self.norm(self.conv(x)).relu()


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shared = nn.Sequential(Unit(), Unit(), Unit()), Unit()
        self.heads = nn.ModuleDict({"a": nn.ModuleList([Unit()])})

    def forward(self, x):
        x = self.body[1:](self.body[:1](x))
        for unit in self.heads["a"]:
            x = unit(x)
        return self.shared(self.shared(x))


def test_each_call_has_its_full_path_its_shapes_and_every_leg(compiled):
    record = compiled(Nested().eval(), torch.randn(1, 8, 8, 8), reference=True)
    rows = [row for row in explain.layer_rows(record) if "conv2d" in row.ops]
    assert [row.name for row in rows] == [
        "body.0.conv",
        "body.1.conv",
        "body.2.conv",
        "heads.a.0.conv",
        "shared.conv",
        "shared.conv #2",
    ]
    assert {(len(row.cycles), row.shapes.count("8"), bool(row.bound_by(128))) for row in rows} == {(3, 6, True)}
    assert [len(block.rows) for block in explain.blocks(rows)] == [1, 1, 1, 1, 2]
