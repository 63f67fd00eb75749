"""The C header that goes beside the program."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from difftest.formats.c_source import byte_literals
from difftest.records.schema import Record, Tensor
from difftest.records.status import runtime_of
from difftest.report import problems, words
from difftest.report.templating import environment
from difftest.targets.runtimes import Footprint

FILE = "model.h"
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_NOT_FINITE = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


class Step(NamedTuple):
    """One held-out sample as the program takes it, and what the program gave."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


class SelfTest(NamedTuple):
    """Several steps for a model with state, and what the program needed for them."""

    steps: list[Step]
    footprint: Footprint
    operators: Sequence[str] = ()  # of a .tflite


class _Port(NamedTuple):
    name: str
    tensor: Tensor
    c_type: str
    value: np.ndarray
    literals: str
    steps: list[str]  # the literals of each step


def identifier(name: str) -> str:
    """A name that is no plain C word gets a checksum, so that two models in one firmware keep apart."""
    if re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name):
        return name.lower()
    parts = re.findall(r"[a-z0-9]+", name.lower())
    lead = [] if parts and parts[0][0].isalpha() else ["model"]
    return "_".join([*lead, *parts, f"{zlib.crc32(name.encode(errors='replace')):08x}"])


def render(record: Record, program: bytes, test: SelfTest) -> str:
    io, tuned = record["io"], record["legs"]["tuned"]
    assert io is not None
    flaws = problems.flaws(record)
    runtime = runtime_of(record)
    inputs = _ports("input", io["inputs"], [step.inputs for step in test.steps])
    outputs = _ports("output", io["outputs"], [step.outputs for step in test.steps])
    own_inputs = [port for index, port in enumerate(inputs) if all(index != fed for fed, _ in io["state"])]
    own_outputs = [port for index, port in enumerate(outputs) if all(index != result for _, result in io["state"])]
    return (
        environment()
        .get_template(f"header/{runtime}.h.jinja")
        .render(
            record=record,
            tuned=tuned,
            test=test,
            flaw=next(iter(flaws), "").upper(),
            warnings=[words.printable(line) for lines in flaws.values() for line in lines],
            name=identifier(record["case"]),
            executor=words.EXECUTORS[tuned["executed_by"] or "u55"],
            NAME=identifier(record["case"]).upper(),
            inputs=inputs,
            outputs=outputs,
            own_inputs=own_inputs,
            own_outputs=own_outputs,
            # Under plain C, firmware never sees the state.
            given=own_inputs if runtime == "c" else inputs,
            checked=own_outputs if runtime == "c" else outputs,
            program=program,
            literals=byte_literals,
            registrations=list(map(_registration, test.operators)),
            port_flags=_port_flags(record),
            comment=lambda text: quote(text, safe=" ", errors="replace"),
        )
    )


def _registration(operator: str) -> str:
    """The method of TFLite Micro's resolver that adds it."""
    return "Add" + re.sub("[-_]", "", operator.title())


def _port_flags(record: Record) -> list[str]:
    """The driver's values 0 and 1 are the NPU's first port, and 2 and 3 its second."""
    if (ports := record["system"].get("ports")) is None:
        return []
    constants, scratch, fast_scratch = (2 * ports[region] for region in ("constants", "scratch", "fast_scratch"))
    values = {
        "QCONFIG": constants or 1,
        "REGIONCFG_0": constants + 1,
        "REGIONCFG_1": scratch and 3,
        "REGIONCFG_2": fast_scratch + 1,
    }
    return [f"-DNPU_{name}={value}" for name, value in values.items()]


def _ports(side: str, tensors: list[Tensor], steps: list[list[np.ndarray]]) -> list[_Port]:
    ports = []
    for index, (tensor, *values) in enumerate(zip(tensors, *steps, strict=True)):
        c_type, literals = _C_TYPES.get(tensor["dtype"], f"{tensor['dtype']}_t"), list(map(_literals, values))
        ports.append(_Port(f"{side}{index}", tensor, c_type, values[0], literals[0], literals))
    return ports


def _literals(array: np.ndarray) -> str:
    values = array.ravel().tolist() or [0]  # C has no empty arrays.
    if array.dtype.kind != "f":
        return _lines([str(int(value)) for value in values], 16)
    suffix = "f" if array.itemsize == 4 else ""
    return _lines([_NOT_FINITE.get(repr(value), f"{float(value)!r}{suffix}") for value in values], 4)


def _lines(literals: Sequence[str], width: int) -> str:
    return "\n".join(f"    {', '.join(literals[start : start + width])}," for start in range(0, len(literals), width))
