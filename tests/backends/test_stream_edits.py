"""An edited stream gives the same bytes as Vela's own, passes the simulator's checks, and keeps to its SRAM."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest.backends import streams
from difftest.backends.streams.editing import NO_EDITS, Edits, finished
from difftest.backends.streams.placing import pack
from difftest.backends.streams.plan import Plan
from difftest.backends.sums import with_sums_expanded
from difftest.backends.tosa_writer import TosaWriter
from difftest.backends.vela import compile_model
from difftest.execute.machine import Machine
from difftest.execute.timing import time_stream
from difftest.formats.commands import operations, read_payload, with_commands
from difftest.ir import build, ops
from difftest.ir.graph import Graph, ancestors
from difftest.passes._parts import copied
from difftest.quantise.calibrate import Calibration
from difftest.quantise.ranges import USUAL
from difftest.targets.npu import NPUS, U55
from difftest.targets.target import Target

ALL = frozenset(streams.NAMES)


def conv(x, outputs, kernel=(1, 1), groups=1, padded=True):
    weight = np.random.default_rng(outputs).normal(size=(outputs, *kernel, x.shape[3] // groups))
    padding = [size // 2 * padded for size in kernel for _ in range(2)]
    return build.conv(x, weight / weight[0].size ** 0.5, padding=padding, groups=groups)


def skip_block(x, outputs):
    return conv(build.concat([conv(x, x.shape[3], (3, 3), x.shape[3]), copied(x)], 3), outputs)


def heavy_head(side=24):
    x = conv(conv(ops.Input((), (1, side, side, 32)), 32, (3, 3)), 32, (3, 3))
    return conv(build.pool(ops.MaxPool, x, (side, side), (1, 1)), 1200)


def cache(frames=9, depth=32):
    """The input, the state, the result and the next state."""
    x, state = ops.Input((), (1, 1, 1, 16)), ops.Input((), (1, 1, frames, depth))
    joined = build.concat([copied(state), conv(x, depth)], 2)
    return [x, state], [conv(joined, 8, (1, frames + 1), padded=False), copied(build.narrow(joined, 2, 1, frames))]


def by_vela(outputs, target, inputs=None):
    inputs = inputs or [node for node in ancestors(outputs) if isinstance(node, ops.Input)]
    samples = [np.random.default_rng(0).normal(size=(2, *x.shape)).astype(np.float32) for x in inputs]
    writer = TosaWriter(with_sums_expanded(Calibration(Graph.of(inputs, outputs), samples).quantise(USUAL)))
    graph = writer.model.graph
    for node in (node for node in graph.nodes if node.inputs):
        writer.add(node)
    for node in graph.outputs:
        writer.add_output(node)
    return finished(compile_model(writer.serialised(), "tosa", target), target, NO_EDITS)


def results(compiled):
    image = compiled.image()
    inputs = [np.random.default_rng(port.size).integers(0, 256, port.size, np.uint8) for port in image.inputs]
    return [each.tobytes() for each in Machine(image).run(inputs)]


def cycles(compiled, target):
    return time_stream(compiled.payloads()[0], target).cycles


def edited(outputs, target, most_bytes=0, names=ALL, states=(), inputs=None):
    own = by_vela(outputs, target, inputs)
    made = finished(own, target, Edits(frozenset(names), most_bytes), states)
    assert results(made) == results(own)
    assert made.cycles == own.cycles
    return own, made


@pytest.mark.parametrize("name", [name for name, npu in NPUS.items() if isinstance(npu, U55)])
def test_a_stream_is_written_back_as_it_was_read(name):
    x = ops.Tanh((conv(ops.Input((), (1, 16, 16, 32)), 32, (3, 3)),))
    [payload] = by_vela([build.binary(ops.Add, x, skip_block(x, 32))], Target.named(name)).payloads()
    before = list(operations(read_payload(payload)))
    after = list(operations(read_payload(with_commands(payload, before))))
    assert len(with_commands(payload, before)) <= len(payload)
    for old, new in zip(before, after, strict=True):
        is_dma = old.name == "NPU_OP_DMA_START"
        read = [name for name in old.registers if name.startswith("DMA0") == is_dma]
        assert (new.name, new.parameter, *map(new.__getitem__, read)) == (
            old.name,
            old.parameter,
            *map(old.__getitem__, read),
        )


@pytest.mark.parametrize("depth", [16, 24])
def test_the_copy_of_a_skip_is_dropped(depth):
    target, x = Target.named(), conv(ops.Input((), (1, 16, 16, 8)), depth)
    own, made = edited([skip_block(x, depth)], target, 1 << 20, ["drop_copies"])
    assert made.edits == {"drop_copies": cycles(own, target) - cycles(made, target)}
    assert made.edits["drop_copies"] >= 0.4 * x.size


def test_a_copy_stays_where_dropping_it_needs_more_sram_than_is_allowed():
    target, x = Target.named(), conv(ops.Input((), (1, 32, 32, 8)), 32)
    outputs = [skip_block(skip_block(x, 32), 8)]
    (own, tight), (_, roomy) = edited(outputs, target), edited(outputs, target, 1 << 20)
    assert tight.sram_bytes <= own.sram_bytes < roomy.sram_bytes
    assert cycles(roomy, target) < cycles(tight, target) < cycles(own, target)


@pytest.mark.parametrize("other", [0.5, "clamp"])
def test_a_maximum_that_changes_values_is_no_copy(other):
    x = conv(ops.Input((), (1, 16, 16, 8)), 16)
    changed = build.clamp(copied(x), 0.5) if other == "clamp" else build.binary(ops.Maximum, x, other)
    _, made = edited([conv(build.concat([conv(x, 16, (3, 3), 16), changed], 3), 16)], Target.named(), 1 << 20)
    assert "drop_copies" not in made.edits


def test_a_copy_stays_if_one_side_is_then_overwritten():
    x = conv(ops.Input((), (1, 16, 16, 8)), 16)
    joined = build.concat([conv(x, 16), copied(x)], 3)
    edited([conv(x, 8, (3, 3)), build.binary(ops.Mul, joined, joined)], Target.named(), 1 << 20)


def test_weights_come_while_the_array_is_busy():
    target = Target.named()
    own, made = edited([heavy_head()], target, 1 << 20)
    assert made.edits["early_weights"] >= 0.6 * 1200 * 32
    assert (own.layers[-1].bound_by, made.layers[-1].bound_by) == ("flash", "sram")
    assert max(layer.sram_bytes for layer in made.layers) <= made.sram_bytes == made.image().region_sizes[1]


@pytest.mark.parametrize(("mode", "most_bytes"), [("Shared_Sram", 0), ("Sram_Only", 1 << 20)])
def test_no_weights_come_early_without_room_or_without_flash(mode, most_bytes):
    own, made = edited([heavy_head()], Target.named(memory_mode=mode), most_bytes)
    assert made.sram_bytes <= own.sram_bytes
    assert cycles(own, Target.named()) - cycles(made, Target.named()) < 1200 * 32 / 2


def test_a_cache_is_moved_only_by_the_runtime():
    inputs, outputs = cache()
    _, made = edited(outputs, Target.named(), inputs=inputs)
    state, after = max(made.image().inputs, key=lambda port: port.size), made.image().outputs[1]
    assert after.offset == state.offset + 32
    assert [each.name for each in operations(read_payload(made.payloads()[0]))] == ["NPU_OP_CONV"] * 2


@pytest.mark.parametrize("depth", [32, 20])
def test_a_state_stays_in_place(depth):
    inputs, outputs = cache(depth=depth)
    target = Target.named()
    [fed] = [at for at, port in enumerate(by_vela(outputs, target, inputs).image().inputs) if port.size > 16]
    _, made = edited(outputs, target, states=[(fed, 1)], inputs=inputs)
    assert made.image().inputs[fed] == made.image().outputs[1]
    assert "state_in_place" in made.edits


def test_packing_reaches_what_is_live_at_once():
    plan = Plan(
        by_vela([skip_block(skip_block(conv(ops.Input((), (1, 20, 20, 3)), 24), 40), 8)], Target.named()).image()
    )
    pack(plan)
    assert plan.scratch_bytes == plan.live_bytes().max()


@st.composite
def networks(draw):
    tensors = [ops.Input((), (1, draw(st.integers(1, 20)), draw(st.integers(2, 20)), draw(st.integers(2, 20))))]
    for _ in range(draw(st.integers(2, 6))):
        x, depth = draw(st.sampled_from(tensors[-2:])), draw(st.sampled_from((5, 8, 16, 24, 32, 200)))
        axis = draw(st.integers(1, 3))
        steps = (
            lambda x=x, depth=depth: skip_block(x, depth),
            lambda x=x, depth=depth: ops.Tanh((conv(x, depth, (3, 1)),)),
            lambda x=x, axis=axis: build.concat([copied(x), build.binary(ops.Mul, x, x)], axis),
            lambda x=x, axis=axis: copied(build.narrow(x, axis, x.shape[axis] // 3, -(-x.shape[axis] // 2))),
            lambda x=x: build.pad_image(x, (1, 0, 2, 1)),
            lambda x=x: build.binary(ops.Add, conv(x, x.shape[3]), x),
        )
        tensors.append(draw(st.sampled_from(steps))())
    return list(dict.fromkeys([tensors[-1], draw(st.sampled_from(tensors[1:]))]))


@settings(max_examples=40)
@given(
    outputs=networks(),
    name=st.sampled_from([name for name in NPUS if "u55" in name]),
    arena=st.sampled_from([None, 4096]),
    most_bytes=st.sampled_from([0, 1 << 22]),
)
def test_no_edit_changes_a_result_or_slows_a_stream(outputs, name, arena, most_bytes):
    target = Target.named(name).with_arena(arena)
    own, made = edited(outputs, target, most_bytes)
    assert cycles(made, target) <= cycles(own, target)
    assert made.sram_bytes <= max(own.sram_bytes, most_bytes)
