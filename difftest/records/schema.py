"""The keys of a record: one line of `records.jsonl`, or a `report.json`."""

from typing import Literal, NotRequired, get_args

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

SCHEMA = 1
AXES = ("coverage", "cycles", "memory", "numerics")

Verdict = Literal["parity", "gap", "wrong", "error", "no-reference"]
Limit = Literal["macs", "flash", "sram", "overhead"]
Culprit = Literal["quantiser", "lowering", "vela"]
BoundState = Literal["met", "missed", "not shown"]
Runtime = Literal["executorch", "tflm", "c"]
Simulator = Literal["u55", "u85"]  # The first is also the U65's.
SIMULATORS = get_args(Simulator)
Format = Literal["pytorch", "tflite", "onnx"]
Cause = Literal["no program", "not finite", "missing kernel", "state", "wrong", "accuracy"]
Standing = Literal["ahead", "level", "behind", "not judged"]


class CpuOp(TypedDict):
    op: str
    module: str
    source: str
    reason: str


class Shapes(TypedDict, total=False):
    """In the model's layout."""

    input_shapes: list[list[int]]
    output_shapes: list[list[int]]
    depthwise: bool  # present only for a depthwise convolution


class Layer(Shapes):
    """The cycles of all NPU operations that were made for one operator of the user's model."""

    module: str
    source: str
    op: str
    cycles: int
    macs: int
    call: NotRequired[int]  # how often its module, or its line, was called before
    bound_by: NotRequired[Limit]  # what most of its cycles wait for


class LayerAccuracy(TypedDict):
    """One tensor of the fake-quantised graph: its SQNR with all earlier losses, and what its own encoding costs."""

    module: str
    source: str
    op: str
    sqnr_db: float
    rounding_db: float
    clipping_db: float | None


class Tensor(TypedDict):
    """A device tensor is the model's tensor, transposed by `permutation`, then quantised."""

    shape: list[int]
    dtype: str
    permutation: list[int]
    scale: float | None
    zero_point: int | None


class Io(TypedDict):
    inputs: list[Tensor]
    outputs: list[Tensor]
    state: NotRequired[list[list[int]]]  # each an input, and the output that is copied to it after every step
    first_state: NotRequired[list[list[float]]]  # each one's stored values at the start; a single value fills it
    output_dtypes: NotRequired[list[str]]  # the model's own, where the NPU gives whole numbers or truth values for it
    unplanned: NotRequired[bool]  # whether firmware must supply their buffers


class Names(TypedDict):
    """As the model has them. A PyTorch model's outputs have none."""

    inputs: list[str]
    outputs: list[str]


class Change(TypedDict):
    """What a step did to the whole model, before compiling. Each figure is the new one less the old."""

    sqnr_db: float
    cycles: int
    ram_bytes: int
    file_bytes: int


class KeptPass(TypedDict):
    """`cycles_saved` is Vela's figure for the whole model; it is null where the pass moved or mended an operator."""

    name: str
    modules: list[str]
    cycles_saved: int | None
    gain: str
    change: NotRequired[Change]


class DeclinedPass(TypedDict):
    name: str
    module: str
    reason: str


class PeakTensor(TypedDict):
    """A tensor that is alive while the layer that needs the most SRAM runs."""

    module: str
    source: str
    op: str
    shape: list[int]
    bytes: int


class SliceAccuracy(TypedDict):
    """An output, or a part of one that holds a quantity of its own. SQNR is about its mean."""

    name: str
    sqnr_db: float


class TradeOff(TypedDict):
    """One rounding of the weights that the search priced. The SQNR is before compiling, on the search's samples."""

    cycles: int
    flash_bytes: int  # of the whole file
    sqnr_db: float
    chosen: bool


class OwnWeights(TypedDict):
    """The same plan with the model's own weights, compiled and executed on the same held-out samples."""

    sqnr_db: float | None
    cycles: int | None
    stream_cycles: int | None
    flash_bytes: int | None
    loss: float | None


class Limiter(TypedDict):
    """What the outputs would gain if this layer's result, or its weights, were exact."""

    module: str
    source: str
    op: str
    part: Literal["result", "weights"]
    bits: int
    gain_db: float


class Leg(TypedDict, total=False):
    error: str | None
    stage: str | None  # where the error arose
    symptom: Literal["exception", "crash", "timeout"] | None
    wrong: bool
    fault: Culprit | None  # the stage that lost the most accuracy
    fault_detail: str | None
    partitions: int | None
    cpu_ops: list[CpuOp]
    cycles: int | None
    stream_cycles: int | None
    floor_cycles: int | None  # what the MACs or the bytes moved would take with nothing else in the way
    copied_bytes: int | None  # of inputs and outputs, by the runtime; in neither count of cycles
    sketch_cycles: int  # what the search took them to be
    macs: int | None
    sram_bytes: int | None
    flash_bytes: int | None
    command_bytes: int
    planned_bytes: int | None
    runtime_bytes: int  # of RAM: the runtime's structures, and what it adds to the stack and the heap
    scratch_bytes: int | None
    ram_bytes: int | None
    file_bytes: int | None
    sram_steps: list[list[int]]  # over one inference: so many cycles, with so many bytes of SRAM in use
    peak_tensors: list[PeakTensor]
    missing_kernels: list[str]
    same_bytes_on: list[Runtime]  # the other runtimes that were given this plan, and gave the same outputs
    other_bytes_on: list[Runtime]
    patches_off: list[str]  # the parts of ExecuTorch that have changed, and so were not patched
    search_limits: list[str]  # what the search ran out of
    untried: list[str]  # the steps of the search that it left out or cut short
    sqnr_db: float | None
    rounding_db: float | None  # SQNR without the outputs that lie beyond the quantised range
    clipped_share: float | None
    agreement: float | None  # of integer outputs
    top1: float | None
    top1_interval: list[float] | None  # of 95% confidence
    class_agreement: float | None  # in place of `top1`, where the labels follow the float model
    own_weights: OwnWeights  # only where the weights were changed
    slices: list[SliceAccuracy]
    states: list[SliceAccuracy]  # which may explain a loss, but are not judged
    stage_sqnr_db: dict[str, float]  # "fake_quantised", then "tosa" or "tflite", then "command_stream"
    executed_by: Simulator | Literal["tosa", "tflite"] | None
    layers: list[Layer]
    accuracy: list[LayerAccuracy]
    limiters: list[Limiter]  # the largest gain first
    trade_off: list[TradeOff]  # the first has plain int8 weights
    metric: float | None  # the user's own
    loss: float | None  # of that, or else of top-1 in points, from the float model's
    loss_error: float | None  # one standard error
    passes: list[str]
    kept: list[KeptPass]
    declined: list[DeclinedPass]
    versions: dict[str, str]  # only where another toolchain compiled it


class Axis(TypedDict):
    """The figures are CPU operators, cycles, bytes of SRAM, or the dB (for integers, agreement) of one output."""

    status: Standing
    tuned: float | None
    tflite: float | None
    message: str


class Budget(TypedDict):
    limit_bytes: int
    used_bytes: int | None
    met: bool


class Bound(TypedDict):
    """In dB for `min_sqnr`, where it is of the worst slice, and in the task's units for `max_loss`."""

    limit: float
    measured: float | None
    interval: list[float] | None  # each end with 95% confidence
    state: BoundState
    samples: int  # held out; sequences, for a model with state
    samples_needed: int | None  # where it is not shown, so many would settle it


class System(TypedDict):
    clock_hz: float
    macs: int
    system_config: str
    memory_mode: str
    constants_in_ram: NotRequired[bool]
    ports: NotRequired[dict[str, int]]  # the NPU's port for the "constants", the "scratch" and the "fast_scratch"


class SampleCounts(TypedDict):
    calibration: int
    search: int
    evaluation: int
    synthetic: bool
    steps: NotRequired[int]  # in the longest sequence, for a model with state; the counts are of steps
    growing_states: NotRequired[list[int]]  # the inputs whose state still grows when the sequences end
    came_quantised: NotRequired[bool]  # the model did, so its scales owe nothing to the samples
    preparation: NotRequired[str]  # what was done to image or sound files
    hidden_files: NotRequired[int]  # that the samples' folder has, and that were not read
    unused: NotRequired[int]  # samples beyond those that the three roles had time for
    labels_follow_model: NotRequired[bool]  # Class names were numbered by the float model's answers.


class Usable(TypedDict):
    ok: bool
    reasons: list[str]
    causes: NotRequired[list[Cause]]  # the kind of each reason, where there are any


class Asked(TypedDict):
    goal: str
    precision: str
    min_sqnr: float | None
    max_loss: float | None


class Advice(TypedDict):
    """A change to the model, which needs retraining, or to the target. A negative saving is a cost."""

    kind: Literal["channels", "kernel", "stride", "input", "activation", "macs", "memory"]
    module: str
    source: str
    change: str  # in words
    to: list[int]  # the new count or sizes, where there are any
    cycles_saved: int
    stream_cycles_saved: int
    flash_bytes_saved: int
    ram_bytes_saved: int


class RuntimeCosts(TypedDict):
    """The tuned plan on one runtime. Unless it `is_built`, its sizes are estimates; the last three always are."""

    is_built: bool
    file_bytes: int
    ram_bytes: int
    copied_bytes: int
    runtime_bytes: int
    code_bytes: int
    instructions: int  # of the CPU in one inference, with its copies and without any CPU operators


class Record(TypedDict):
    schema: int
    case: str
    family: str | None  # of a corpus case
    verdict: Verdict
    reason: str | None  # why the verdict is not parity
    target: str
    system: System
    versions: dict[str, str]
    axes: dict[str, Axis]
    budgets: dict[str, Budget]  # "sram" and "flash", where given
    legs: dict[str, Leg]
    io: Io | None
    names: NotRequired[Names]
    samples: SampleCounts | None
    float_top1: float | None
    float_class_agreement: NotRequired[float | None]  # in its place, where the labels follow the float model
    operators: list[str]
    warnings: list[str]
    notes: list[str]
    command: str | None
    seconds: dict[str, float]  # what each leg took when it was compiled
    cached: list[str]  # the legs that were not compiled in this run
    options: NotRequired[Asked]
    runtime: NotRequired[Runtime]  # absent from earlier releases' records, which are all of ExecuTorch
    board: NotRequired[str | None]
    format: NotRequired[Format]  # of the model; absent from earlier releases' records, which are all of PyTorch
    runtimes: NotRequired[dict[str, RuntimeCosts]]  # those that could run the plan
    bounds: NotRequired[dict[str, Bound]]  # "min_sqnr" and "max_loss", where given
    usable: NotRequired[Usable]  # absent from the first release's records
    advice: NotRequired[list[Advice]]  # the largest saving first
    suite: NotRequired[str]  # of a team's own model in a nightly run
    max_cycles: NotRequired[int]  # its suite's bound
    known_gap: NotRequired[str]  # the listed cause
