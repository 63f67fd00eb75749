"""An int8 lookup table as a PyTorch operator. ExecuTorch has tables only for the functions that it knows by name."""

import torch

_library = torch.library.Library("difftest", "DEF")
_library.define("table(Tensor x, Tensor entries) -> Tensor")
_library.impl("table", lambda x, entries: entries[x.long() + 128], "CPU")
_library.impl("table", lambda x, entries: torch.empty_like(x), "Meta")
TABLE = torch.ops.difftest.table.default
