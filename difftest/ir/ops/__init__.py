"""One definition for each operator: its typed attributes, its shape rule and its traits. This needs no PyTorch."""

from typing import Any

from difftest.ir.node import Node
from difftest.ir.ops.data import *  # noqa: F403
from difftest.ir.ops.elementwise import *  # noqa: F403
from difftest.ir.ops.layers import *  # noqa: F403
from difftest.ir.ops.traits import *  # noqa: F403

BY_NAME: dict[str, Any] = {
    kind.op: kind
    for kind in list(globals().values())
    if isinstance(kind, type) and issubclass(kind, Node) and hasattr(kind, "op")
}
