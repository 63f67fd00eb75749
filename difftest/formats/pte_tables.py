"""The tables of a .pte that running it needs. ExecuTorch's own readers import torch, which takes seconds."""

import struct
from types import SimpleNamespace
from typing import Any

import numpy as np

_VALUES = "Null Int Bool Double Tensor String IntList DoubleList BoolList TensorList OptionalTensorList"
_INSTRUCTIONS = "KernelCall DelegateCall MoveCall JumpFalseCall FreeCall"
# Fields in the order of program.fbs, which only ever grows at the end; "_" is one that is not read. A type is a table,
# a code of `struct`, "s" for a string, or a union. In brackets it is a vector.
_TABLES: dict[str, dict[str, str]] = {
    "Program": {
        "_version": "",
        "plans": "[Plan]",
        "constant_buffers": "[Bytes]",
        "delegate_data": "[Bytes]",
        "segments": "[Segment]",
        "constant_segment": "Offsets",
        "mutable_segments": "[Offsets]",
        "named_data": "[Named]",
    },
    "Plan": {
        "name": "s",
        "_container": "",
        "values": "[Value]",
        "inputs": "[i]",
        "outputs": "[i]",
        "chains": "[Chain]",
        "operators": "[Operator]",
        "delegates": "[Delegate]",
        "buffer_sizes": "[q]",
    },
    "Tensor": {
        "scalar_type": "b",
        "_storage_offset": "",
        "sizes": "[i]",
        "dim_order": "[B]",
        "_requires_grad": "",
        "data_index": "I",
        "allocation": "Allocation",
        "_layout": "",
        "_dynamism": "",
        "extra": "Extra",
    },
    "Allocation": {"memory": "I", "low": "I", "high": "I"},
    "Extra": {"mutable_segment": "Q", "_name": "", "location": "b"},
    "Bytes": {"data": "[B]"},
    "Segment": {"offset": "Q", "size": "Q"},
    "Offsets": {"segment": "I", "offsets": "[Q]"},
    "Named": {"key": "s", "segment": "I"},
    "Chain": {"_inputs": "", "_outputs": "", "instructions": "[Instruction]"},
    "Operator": {"name": "s", "overload": "s"},
    "Delegate": {"id": "s", "processed": "Reference"},
    "Reference": {"in_segment": "b", "index": "I"},
    "Value": {"member": "B", "held": _VALUES},
    "Null": {},
    **{name: {"value": code} for name, code in {"Int": "q", "Bool": "?", "Double": "d", "String": "s"}.items()},
    **{f"{name}List": {"value": f"[{code}]"} for name, code in {"Int": "q", "Double": "d", "Bool": "?"}.items()},
    **{name: {"value": "[i]"} for name in ("TensorList", "OptionalTensorList")},
    "Instruction": {"member": "B", "held": _INSTRUCTIONS},
    **{name: {"index": "i", "args": "[i]"} for name in ("KernelCall", "DelegateCall")},
    "MoveCall": {"source": "i", "target": "i"},
    "JumpFalseCall": {"condition": "i", "target": "i"},
    "FreeCall": {},
}


def read_program(data: bytes) -> Any:
    """Each table is a namespace with its name as `kind`. A vector of bytes is `bytes`, and any other is a list."""
    return _table(data, _follow(data, 0), "Program")


def _follow(data: bytes, position: int) -> int:
    return position + struct.unpack_from("<I", data, position)[0]


def _table(data: bytes, position: int, kind: str) -> Any:
    if (slots := position - struct.unpack_from("<i", data, position)[0]) < 0:
        raise ValueError("a table lies outside the file")
    count = struct.unpack_from("<H", data, slots)[0] // 2 - 2
    offsets = struct.unpack_from(f"<{count}H", data, slots + 4)
    fields: dict[str, Any] = {"kind": kind}
    for index, (name, form) in enumerate(_TABLES[kind].items()):
        if " " in form:
            form = form.split()[fields["member"] - 1]
        if form:
            present = index < count and offsets[index]
            fields[name] = _field(data, position + offsets[index], form) if present else _absent(form)
    return SimpleNamespace(**fields)


def _absent(form: str) -> Any:
    return {"[B]": b"", "s": "", "?": False, "d": 0.0}.get(form, [] if "[" in form else None if form in _TABLES else 0)


def _field(data: bytes, position: int, form: str) -> Any:
    if form in _TABLES:
        return _table(data, _follow(data, position), form)
    if form != "s" and "[" not in form:
        return struct.unpack_from(f"<{form}", data, position)[0]
    start = _follow(data, position) + 4
    (count,), item = struct.unpack_from("<I", data, start - 4), form.strip("[]")
    if item in _TABLES:
        return [_field(data, start + 4 * index, item) for index in range(count)]
    values = np.frombuffer(data, "B" if item == "s" else f"<{item}", count, start)
    return values.tobytes().decode() if item == "s" else values.tobytes() if item == "B" else values.tolist()
