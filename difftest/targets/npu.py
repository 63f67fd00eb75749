"""The structure of each NPU.

The figures are Arm's, from the tables in Vela 5.2.0's `regor/architecture/ethosu55`, `ethosu65` and `ethosu85`.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from difftest.targets.capabilities import COMMON, Capabilities

LARGEST_BLOCK = (32, 64, 128)  # rows, columns, channels, on a U55
LARGEST_SUB_KERNEL = 8  # A larger kernel takes several passes over its input.
DOT_PRODUCT = 8  # inputs that one output takes in a cycle
BANK_BYTES = 1024
OUTPUT_BANKS = TABLE_BANKS = 2  # at the start and the end of a U55's shared buffer
TABLE_SLOT = 256  # bytes
TABLE_BYTES = TABLE_BANKS * BANK_BYTES
QUEUED_OPERATIONS = 2


@dataclass(frozen=True)
class Npu:
    capabilities: ClassVar[Capabilities] = COMMON
    vela_crashes_on_bytes: ClassVar[bool] = False  # where a TOSA convolution reads uint8; the NPU itself could

    name: str
    cores: int  # Each decodes a stream of weights of its own.
    bus_bytes: int
    queued_dmas: int

    @property
    def macs(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def tables_at(self) -> int:
        """Where the tables start in the NPU's own memory, which they end."""
        return 0


class Granules(NamedTuple):
    """Each buffer takes a multiple of so many banks."""

    inputs: int
    inputs_32: int
    sums: int
    sums_40: int


@dataclass(frozen=True)
class U55(Npu):
    """Or a U65, which has the same commands. The figures are for one core."""

    micro_block: tuple[int, int, int]  # the outputs that the MAC array works on at once
    banks: int
    granules: Granules
    output_lanes: int

    @property
    def tables_at(self) -> int:
        return (self.banks - TABLE_BANKS) * BANK_BYTES

    @property
    def reserves_tables(self) -> bool:
        """With 32 or 64 MACs, an operation that has no table takes the tables' banks for its own buffers."""
        return self.banks > 16


class OutputRates(NamedTuple):
    """The values that a U85's output unit gives in a cycle."""

    narrow: int
    wide: int
    words: int  # 32-bit results
    long_words: int
    from_words: int  # with two 32-bit operands, or 32 bits on either side of a chained result
    all_words: int


@dataclass(frozen=True)
class U85(Npu):
    capabilities: ClassVar[Capabilities] = Capabilities(
        resizes=True,
        gathers=True,
        chains=True,
        most_argmax_classes=32768,
        argmax_across_channels=True,
        weight_forms=("4-bit tables", "2-bit tables", "2:4 sparsity"),
    )
    vela_crashes_on_bytes: ClassVar[bool] = True

    micro_blocks: tuple[tuple[int, int, int], ...]  # Each operation chooses one.
    input_bytes: int
    sum_bytes: int
    output_rates: OutputRates


_U55S = (
    U55("ethos-u55-32", 1, 8, 1, (1, 1, 4), 16, Granules(2, 4, 4, 4), 1),
    U55("ethos-u55-64", 1, 8, 1, (1, 1, 8), 16, Granules(2, 4, 4, 8), 2),
    U55("ethos-u55-128", 1, 8, 1, (1, 2, 8), 24, Granules(4, 8, 8, 12), 4),
    U55("ethos-u55-256", 1, 8, 1, (2, 2, 8), 48, Granules(8, 16, 16, 20), 8),
    U55("ethos-u65-256", 1, 16, 2, (2, 2, 8), 48, Granules(8, 16, 16, 20), 8),
    U55("ethos-u65-512", 2, 16, 2, (2, 2, 8), 48, Granules(8, 16, 16, 20), 8),
)
_U85S = (
    U85("ethos-u85-128", 1, 16, 4, ((1, 2, 8), (1, 1, 16)), 8192, 8192, OutputRates(2, 2, 2, 1, 1, 1)),
    U85("ethos-u85-256", 1, 16, 4, ((1, 2, 16), (1, 4, 8), (2, 2, 8)), 16384, 16384, OutputRates(4, 4, 4, 2, 2, 2)),
    U85("ethos-u85-512", 2, 16, 4, ((2, 2, 16), (1, 4, 16)), 16384, 32768, OutputRates(8, 8, 4, 2, 4, 4)),
    U85("ethos-u85-1024", 4, 16, 4, ((2, 2, 32), (1, 4, 32), (2, 4, 16)), 16384, 65536, OutputRates(16, 8, 4, 2, 8, 4)),
    U85(
        "ethos-u85-2048",
        4,
        16,
        4,
        ((2, 2, 64), (1, 4, 64), (4, 4, 16)),
        32768,
        131072,
        OutputRates(32, 16, 8, 4, 16, 8),
    ),
)
NPUS: dict[str, Npu] = {npu.name: npu for npu in (*_U55S, *_U85S)}
