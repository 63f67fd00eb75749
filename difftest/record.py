"""The keys of a record: one line of `records.jsonl`, or a `report.json`."""

from typing import Literal, TypedDict

SCHEMA = 1


class CpuOp(TypedDict):
    op: str
    module: str
    source: str
    reason: str


class Layer(TypedDict):
    """The cycles of all NPU operations that were made for one operator of the user's model."""

    module: str
    source: str
    op: str
    cycles: int
    macs: int


class LayerAccuracy(TypedDict):
    """One tensor of the fake-quantised graph: its SQNR with all earlier losses, and what its own encoding costs."""

    module: str
    source: str
    op: str
    sqnr_db: float
    rounding_db: float
    clipping_db: float | None


class Tensor(TypedDict):
    """A device tensor is the PyTorch tensor, transposed by `permutation`, then quantised."""

    shape: list[int]
    dtype: str
    permutation: list[int]
    scale: float | None
    zero_point: int | None


class Io(TypedDict):
    inputs: list[Tensor]
    outputs: list[Tensor]


class KeptPass(TypedDict):
    """`cycles_saved` is Vela's figure for the whole model; it is null where the pass moved or mended an operator."""

    name: str
    modules: list[str]
    cycles_saved: int | None
    gain: str


class DeclinedPass(TypedDict):
    name: str
    module: str
    reason: str


class Leg(TypedDict, total=False):
    error: str | None
    stage: str | None  # where the error arose
    symptom: Literal["exception", "crash", "timeout"] | None
    wrong: bool
    fault: Literal["quantiser", "lowering", "vela"] | None  # the stage that lost the most accuracy
    fault_detail: str | None
    partitions: int | None
    cpu_ops: list[CpuOp]
    cycles: int | None
    macs: int | None
    sram_bytes: int | None
    flash_bytes: int | None
    planned_bytes: int | None
    sqnr_db: float | None
    rounding_db: float | None  # SQNR without the outputs that lie beyond the quantised range
    clipped_share: float | None
    agreement: float | None  # of integer outputs
    top1: float | None
    stage_sqnr_db: dict[str, float]  # "fake_quantised", then "tosa" or "tflite", then "command_stream"
    executed_by: Literal["u55", "tosa", "tflite"] | None
    layers: list[Layer]
    accuracy: list[LayerAccuracy]
    passes: list[str]
    kept: list[KeptPass]
    declined: list[DeclinedPass]
