"""From the driver payload to operations, each with the registers that it sees."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from difftest.errors import InputError
from difftest.formats import u85_opcodes
from difftest.formats.errors import Unsupported, reading
from difftest.targets.npu import NPUS, U85, Npu

_U55_OPCODES = {command.value: command.name for command in cmd0}, {command.value: command.name for command in cmd1}
_U85_OPCODES = u85_opcodes.SHORT, u85_opcodes.LONG
_WITH_FIELDS = ("_SCALE", "RESIZE_X", "RESIZE_Y")  # In other long commands, the parameter is the top of an address.
_NEAR = (0, 0xFF)  # those tops that 32 bits and a sign can stand for
_NO_EFFECT = {"NPU_OP_IRQ", "NPU_OP_PMU_MASK"}
DMA, DMA_WAIT, KERNEL_WAIT = "NPU_OP_DMA_START", "NPU_OP_DMA_WAIT", "NPU_OP_KERNEL_WAIT"
_PRODUCTS = {0: "Ethos-U55", 1: "Ethos-U65", 2: "Ethos-U85"}
_STOP_MASK = 0xFFFF
_CONFIGURE, _COMMANDS, _PADDING = 1, 2, 5


def bits(value: int, first: int, count: int = 1) -> int:
    return (value >> first) & ((1 << count) - 1)


def sign_extend(value: int, width: int) -> int:
    return value - (bits(value, width - 1) << width)


@dataclass(frozen=True)
class Stream:
    npu: Npu
    words: tuple[int, ...]
    offset: int = 0  # of the first, in the payload's bytes


@dataclass(frozen=True)
class Command:
    """An operation. Index it with a register's name, without `NPU_SET_`; a register never set reads as 0."""

    name: str
    parameter: int
    word: int
    registers: dict[str, int]

    def __getitem__(self, register: str) -> int:
        return self.registers.get(register, 0)

    def __str__(self) -> str:
        return f"{self.name} at word {self.word}"


def read_payload(payload: bytes) -> Stream:
    """Unwrap the command stream, refusing one for another NPU."""
    with reading("driver payload"):
        if payload[:4] != b"COP1":
            if payload[:3] == b"COP":
                raise Unsupported(f"driver payload format {payload[:4].decode()} is not modelled, only COP1")
            raise InputError("the driver payload is damaged: it does not start with COP1")
        words = struct.unpack(f"<{len(payload) // 4}I", payload)
        position, configuration = 1, 0
        while (action := bits(words[position], 0, 8)) != _COMMANDS:
            if action == _CONFIGURE:
                configuration = words[position + 1]
                position += 2
            elif action != _PADDING:
                raise Unsupported(f"driver action {action} is not modelled")
            position += 1
    product, macs = bits(configuration, 28, 4), 1 << bits(configuration, 0, 4)
    if (name := _PRODUCTS.get(product)) is None:
        raise Unsupported(f"the program is compiled for NPU product {product}, which is not an Ethos-U55, U65 or U85")
    if (npu := NPUS.get(f"{name.lower()}-{macs}")) is None:
        raise InputError(f"the driver payload is damaged: no {name} has {macs} MACs")
    length = bits(words[position], 16, 16) | bits(words[position], 8, 8) << 16
    commands = words[position + 1 : position + 1 + length]
    if len(commands) < length:
        raise InputError("the command stream is truncated")
    return Stream(npu, commands, 4 * (position + 1))


def _opcodes(stream: Stream) -> tuple[dict[int, str], dict[int, str]]:
    """The names of the commands of one word, and of those of two."""
    return _U85_OPCODES if isinstance(stream.npu, U85) else _U55_OPCODES


def operations(stream: Stream) -> Iterator[Command]:
    """The commands that change memory or wait, in order."""
    registers: dict[str, int] = {}
    words, is_u85 = enumerate(stream.words), isinstance(stream.npu, U85)
    for position, word in words:
        opcode, has_payload, parameter = bits(word, 0, 10), bits(word, 14), word >> 16
        name = _opcodes(stream)[has_payload].get(opcode)
        if name is None:
            raise Unsupported(f"command {word & 0xFFFF:#06x} at word {position} is not modelled")
        if name == "NPU_OP_BRANCH":
            raise Unsupported(f"{name} at word {position}, of an if or a while, is not modelled")
        register = name.removeprefix("NPU_SET_")
        if has_payload:
            registers[register] = next(words, (0, 0))[1]
            if register.endswith("_SCALE"):
                registers[register + "_SHIFT"] = bits(parameter, 0, 6)
            if is_u85 and register.endswith(_WITH_FIELDS):
                registers[register + "_FIELDS"] = parameter
            elif is_u85 and parameter not in _NEAR:
                raise Unsupported(f"{register} at word {position} is beyond 32 bits, which is not modelled")
        elif register != name:
            registers[register] = parameter
        elif name == "NPU_OP_STOP":
            return
        elif name not in _NO_EFFECT:
            yield Command(name, parameter, position, dict(registers))
    raise InputError("the command stream is truncated: it has no stop command")


def last_write(stream: Stream, register: str, before: int) -> int:
    """The word that gave a 16-bit register the value that the command at `before` sees."""
    short_names, found, position = _opcodes(stream)[0], -1, 0
    while position < before:
        if short_names.get(bits(stream.words[position], 0, 16)) == f"NPU_SET_{register}":
            found = position
        position += 1 + bits(stream.words[position], 14)
    return found


def with_commands(payload: bytes, commands: Iterable[Command]) -> bytes:
    """A U55's payload with other commands. As in Vela's, a register is written only when its value changes."""
    stream, words, known = read_payload(payload), list[int](), dict[str, tuple[int, int]]()
    for command in commands:
        for register, value in command.registers.items():
            setting = value, command[f"{register}_SHIFT"]
            is_read = register.startswith("DMA0_") == (command.name == DMA) and not register.endswith("_SCALE_SHIFT")
            if is_read and known.get(register) != setting:
                known[register] = setting
                words += _setting(f"NPU_SET_{register}", *setting)
        words.append(cmd0[command.name].value | command.parameter << 16)
    words.append(cmd0.NPU_OP_STOP.value | _STOP_MASK << 16)
    tag = _COMMANDS | len(words) >> 16 << 8 | bits(len(words), 0, 16) << 16
    return payload[: stream.offset - 4] + struct.pack(f"<{1 + len(words)}I", tag, *words)


def _setting(name: str, value: int, shift: int) -> list[int]:
    if name in cmd0.__members__:
        return [cmd0[name].value | value << 16]
    return [cmd1[name].value | 1 << 14 | shift << 16, value]
