"""Drop an operation that only copies, by letting both tensors lie in one place.

Identity: only addresses and strides change. Nothing may write to either tensor after the copy.

Cause: Vela lets a layer write into a concatenation only if nothing else reads its result, and never puts an input or an
output inside a larger tensor. So a skip connection and a stream's cache are copied.
"""

import math
from collections.abc import Collection

import numpy as np

from difftest.backends.streams.plan import ALIGNMENT, MAPS, Access, Buffer, Job, Plan
from difftest.execute.npu.feature_map import BRICK, Format, addresses
from difftest.execute.npu.operation import Shape
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import Command, bits, operations, read_payload, sign_extend
from difftest.formats.image import Image

_COPYING = ("NPU_OP_ELEMENTWISE", 4), ("NPU_OP_POOL", 1)  # a maximum and an average
_LAYOUT_BITS = 3 << 6


def has_copies(image: Image) -> bool:
    return any(map(is_copy, operations(read_payload(image.payload))))


def drop_copies(plan: Plan, most_bytes: int, pinned: Collection[Buffer] = ()) -> int:
    """The largest first, as far as the live tensors stay within `most_bytes`. It gives how many were dropped."""
    homes = {access: buffer for buffer in plan.buffers for access in buffer.accesses}
    ends = {(access.job, access.name): access for access in homes}
    copies = [job for job in plan.jobs if is_copy(job.command) and {(job, "IFM"), (job, "OFM")} <= ends.keys()]
    live, dropped = plan.live_bytes(), set[Job]()
    for job in sorted(copies, key=lambda job: -math.prod(Geometry(job.command).ofm))[: plan.turns - 1]:
        read, written = ends[job, "IFM"], ends[job, "OFM"]
        source, target = homes[read], homes[written]
        if source is target or source in pinned or target in pinned or not _may_share(read, source, written, target):
            continue
        for own, small, place, large in ((read, source, written, target), (written, target, read, source)):
            if (merged := _live_with(live, small, large)).max() <= most_bytes and _move(own, small, place):
                source.accesses.remove(read)
                target.accesses.remove(written)
                homes |= dict.fromkeys(small.accesses, large)
                plan.merge(small, into=large)
                live = merged
                dropped.add(job)
                break
    plan.jobs = [job for job in plan.jobs if job not in dropped]
    return len(dropped)


def is_copy(command: Command) -> bool:
    """A maximum with the least value, or an average of one pixel with no scaling."""
    if (command.name, command.parameter) not in _COPYING:
        return False
    operation, stored = Geometry(command), Format.of(command, "IFM")
    if stored != Format.of(command, "OFM") or stored.dtype not in (np.int8, np.int16) or command["ACTIVATION"]:
        return False
    limits = np.iinfo(stored.dtype)
    low, high = (sign_extend(command[f"ACTIVATION_{end}"], 16) for end in ("MIN", "MAX"))
    if low > limits.min or high < limits.max or command["IFM_UPSCALE"]:
        return False
    if operation.kind == "elementwise":
        is_least = "IFM2" not in operation.inputs and sign_extend(command["IFM2_SCALAR"], 16) == limits.min
        return is_least and Format.of(command, "IFM2") == stored
    is_unscaled = bits(command["OFM_PRECISION"], 8) and command["OFM_SCALE"] == 1 << command["OFM_SCALE_SHIFT"]
    is_one_pixel = operation.reach == operation.stride == (1, 1) and not any(operation.padding)
    return bool(is_unscaled) and is_one_pixel


def _may_share(read: Access, source: Buffer, written: Access, target: Buffer) -> bool:
    """Firmware takes each output to have bytes of its own, and an input that is handed back to be copied."""
    ports = [[x for x in buffer.accesses if x.job is None] for buffer in (source, target)]
    outputs = [x for each in ports for x in each if not x.writes]
    is_only_input = any(x.writes and x.span == (read.span) for x in ports[0]) and written.span in [
        x.span for x in outputs
    ]
    if len(outputs) > 1 or is_only_input:
        return False
    later = [x for x in source.accesses if x.writes and x.turns[1] > read.turns[1]]
    return not _meets(read, later) and not _meets(
        written, [x for x in target.accesses if x.writes and x is not written]
    )


def _meets(access: Access, others: list[Access]) -> bool:
    low, high = access.span
    if not (others := [each for each in others if each.span[0] < high and low < each.span[1]]):
        return False
    marks = np.zeros(max(each.span[1] for each in (access, *others)), bool)
    for view in access.views(marks):
        view[...] = True
    return any(view.any() for other in others for view in other.views(marks))


def _live_with(live: np.ndarray, small: Buffer, large: Buffer) -> np.ndarray:
    live = live.copy()
    for buffer in (small, large):
        live[np.arange(buffer.first, buffer.last + 1)] -= buffer.size
    live[np.arange(min(small.first, large.first), max(small.last, large.last) + 1)] += large.size
    return live


def _move(own: Access, buffer: Buffer, place: Access) -> bool:
    """Move a buffer that is all in `own` to `place`, the other end of the copy. Nothing changes where it cannot."""
    low, high = own.span
    if any(each.span[0] < low or each.span[1] > high for each in buffer.accesses):
        return False
    if is_dense(own) and is_dense(place) and (distance := place.span[0] - low) % ALIGNMENT == 0:
        buffer.shift(distance)
        return True
    corners = [_corner(each, own) for each in buffer.accesses]
    is_bricked = _operation(place).is_bricked(place.name)
    if not _is_plain(place) or any(corner is None or (is_bricked and corner[2] % BRICK) for corner in corners):
        return False
    for each, corner in zip(buffer.accesses, corners, strict=True):
        assert corner is not None
        _lay_out(each, place, corner)
    return True


def _operation(access: Access) -> Geometry:
    assert access.job is not None
    return Geometry(access.job.command)


def _strides(access: Access) -> Shape:
    """Between rows, columns and channels, or bricks of channels."""
    operation = _operation(access)
    rows, columns, bricks = (sign_extend(operation.command[f"{access.name}_STRIDE_{axis}"], 32) for axis in "YXC")
    size = operation.item_bytes(access.name)
    return (rows, BRICK * size, bricks) if operation.is_bricked(access.name) else (rows, columns, size)


def _is_plain(access: Access) -> bool:
    """A feature map of one tile, neither transposed nor reversed."""
    if access.name not in MAPS or _operation(access).tiles_of(access.name) != [0]:
        return False
    return min(_strides(access)) > 0 and _strides(access)[0] >= _strides(access)[1]


def is_dense(access: Access) -> bool:
    """Whether its bytes follow each other in the order of its values."""
    operation = _operation(access)
    (rows, columns, depth), size = operation.ofm, operation.item_bytes(access.name)
    if not _is_plain(access) or access.span[1] - access.span[0] != rows * columns * depth * size:
        return False
    return not operation.is_bricked(access.name) or columns == 1 or depth == BRICK


def _corner(access: Access, whole: Access) -> Shape | None:
    """Where it starts in `whole`, if it is a box of that with the same layout."""
    if not (_is_plain(access) and _is_plain(whole)) or _strides(access) != _strides(whole):
        return None
    own, copy = _operation(access), _operation(whole)
    is_bricked = copy.is_bricked(whole.name)
    if (own.is_bricked(access.name), own.item_bytes(access.name)) != (is_bricked, copy.item_bytes(whole.name)):
        return None
    strides, corner, rest = _strides(whole), [0, 0, 0], access.span[0] - whole.span[0]
    for axis in (0, 2, 1) if is_bricked else (0, 1, 2):
        corner[axis], rest = divmod(rest, strides[axis])
    corner[2] *= BRICK if is_bricked else 1
    fits = (np.add(corner, own.shape_of(access.name)) <= copy.ofm).all()
    return (corner[0], corner[1], corner[2]) if fits and not rest else None


def _lay_out(access: Access, like: Access, corner: Shape) -> None:
    registers, model = _operation(access).command.registers, _operation(like)
    rows, columns, depth = (range(at, at + 1) for at in corner)
    first = addresses(model.command, like.name, (rows, columns, depth), model.item_bytes(like.name))
    registers[f"{access.name}_BASE0"] = int(first.min())
    for axis in "YXC":
        registers[f"{access.name}_STRIDE_{axis}"] = model.command[f"{like.name}_STRIDE_{axis}"]
    precision = f"{access.name}_PRECISION"
    registers[precision] = registers[precision] & ~_LAYOUT_BITS | model.command[f"{like.name}_PRECISION"] & _LAYOUT_BITS
    access.moved()
