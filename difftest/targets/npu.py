"""The structure of each NPU that shares the Ethos-U55's commands.

The figures are Arm's, from the tables in Vela 5.2.0's `regor/architecture/ethosu55` and `ethosu65`.
"""

from typing import NamedTuple

LARGEST_BLOCK = (32, 64, 128)  # rows, columns, channels
LARGEST_SUB_KERNEL = 8  # A larger kernel takes several passes over its input.
DOT_PRODUCT = 8  # inputs that one output takes in a cycle
BANK_BYTES = 1024
OUTPUT_BANKS = TABLE_BANKS = 2  # at the start and the end of the shared buffer
TABLE_SLOT = 256  # bytes
QUEUED_OPERATIONS = 2


class Granules(NamedTuple):
    """Each buffer takes a multiple of so many banks."""

    inputs: int
    inputs_32: int
    sums: int
    sums_40: int


class Npu(NamedTuple):
    """All but `cores` and the last two are for one core."""

    name: str
    cores: int
    micro_block: tuple[int, int, int]  # the outputs that the MAC array works on at once
    banks: int
    granules: Granules
    output_lanes: int
    bus_bytes: int
    queued_dmas: int

    @property
    def macs(self) -> int:
        rows, columns, channels = self.micro_block
        return rows * columns * channels * DOT_PRODUCT * self.cores

    @property
    def reserves_tables(self) -> bool:
        """With 32 or 64 MACs, an operation that has no table takes the tables' banks for its own buffers."""
        return self.banks > 16


NPUS = {
    npu.name: npu
    for npu in (
        Npu("ethos-u55-32", 1, (1, 1, 4), 16, Granules(2, 4, 4, 4), 1, 8, 1),
        Npu("ethos-u55-64", 1, (1, 1, 8), 16, Granules(2, 4, 4, 8), 2, 8, 1),
        Npu("ethos-u55-128", 1, (1, 2, 8), 24, Granules(4, 8, 8, 12), 4, 8, 1),
        Npu("ethos-u55-256", 1, (2, 2, 8), 48, Granules(8, 16, 16, 20), 8, 8, 1),
        Npu("ethos-u65-256", 1, (2, 2, 8), 48, Granules(8, 16, 16, 20), 8, 16, 2),
        Npu("ethos-u65-512", 2, (2, 2, 8), 48, Granules(8, 16, 16, 20), 8, 16, 2),
    )
}
