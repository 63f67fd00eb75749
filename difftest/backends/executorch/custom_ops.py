"""Operators of our own, which reach TOSA as they are.

ExecuTorch has tables only for the functions that it knows by name, and rescales by channel only after a convolution.
Its gathers come with casts and transposes.
"""

import torch


def _table(x: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.int8:
        return entries[x.long() + 128]
    index = (x.long() >> 7) + 256
    return torch.lerp(entries[index].float(), entries[index + 1].float(), (x & 127) / 128).round().to(x.dtype)


def _standardise(x: torch.Tensor, offset: torch.Tensor, scales: list[float], zero: int, bits: int) -> torch.Tensor:
    codes = ((x - offset) * torch.tensor(scales, dtype=torch.float64)).round() + zero
    return codes.clamp(-(1 << bits - 1), (1 << bits - 1) - 1).to(getattr(torch, f"int{bits}"))


_library = torch.library.Library("difftest", "DEF")
_library.define("table(Tensor x, Tensor entries) -> Tensor")
_library.impl("table", _table, "CPU")
_library.impl("table", lambda x, entries: torch.empty_like(x), "Meta")
_library.define("standardise(Tensor x, Tensor offset, float[] scales, int zero, int bits) -> Tensor")
_library.impl("standardise", _standardise, "CPU")
_library.impl("standardise", lambda x, *rest: torch.empty_like(x, dtype=getattr(torch, f"int{rest[-1]}")), "Meta")
_library.define("gather(Tensor x, Tensor indices) -> Tensor")
_library.impl("gather", lambda x, indices: x[:, indices[0].long()], "CPU")
_library.impl("gather", lambda x, indices: x.new_empty((*indices.shape, x.shape[2])), "Meta")

GATHER = torch.ops.difftest.gather.default
TABLE = torch.ops.difftest.table.default
STANDARDISE = torch.ops.difftest.standardise.default
