"""Standing in for the NPU under the firmware's driver.

Arm's own driver is given a block of RAM as the NPU's registers, and so runs whole, with its hooks and its interrupt.
Any other function of the driver's name is skipped.
"""

from collections.abc import Callable

from difftest.emulate.debugger import LR, SP, Debugger
from difftest.emulate.elf import Firmware
from difftest.emulate.inference import Inference
from difftest.emulate.npu import Npu
from difftest.emulate.stops import Stops
from difftest.targets.npu import NPUS, U55

NPU_INTERRUPT = 56
_NPU_ADDRESSES = (0x4810_2000, 0x5810_2000)
_REGISTERS = 0xDFFF_F000  # the last page of the board's DDR
_ID, _STATUS, _CMD, _PROT, _CONFIG, _AXI_LIMIT0 = (_REGISTERS + at for at in (0x00, 0x04, 0x08, 0x24, 0x28, 0x40))
_IDS = {"u55": 0x1010_4201, "u65": 0x1006_6001}
_START = 1  # in CMD
_FINISHED = 1 << 5 | 1 << 1  # in STATUS: the stream's end is reached, and the interrupt is raised
_WORD, _BIT = divmod(NPU_INTERRUPT, 32)
_ENABLED, _PENDING = 0xE000_E100 + 4 * _WORD, 0xE000_E200 + 4 * _WORD
_STORE_R1_AT_R0 = bytes.fromhex("0160")
CALLS = ("ethosu_invoke_v3", "ethosu_invoke_async")


class Driver:
    def __init__(
        self, cpu: Debugger, stops: Stops, firmware: Firmware, npu: Npu, target: str, warn: Callable[[str], None]
    ) -> None:
        self._cpu, self._stops, self._firmware, self._npu = cpu, stops, firmware, npu
        self._target, self._warn = target, warn
        self.payloads: list[bytes] = []  # of the streams that have run
        handlers = {"ethosu_init": self._init, "ethosu_wait": self._wait, **dict.fromkeys(CALLS, self._invoke)}
        for name, handler in handlers.items():
            if (address := firmware.address_of(name)) is not None:
                stops.always_at(address, handler)

    @property
    def _is_arms(self) -> bool:
        """Whether it has set the NPU up."""
        return self._cpu.words(_AXI_LIMIT0) != (0,)

    @property
    def misses_its_interrupt(self) -> bool:
        return bool(self.payloads) and self._is_arms and not self._cpu.words(_ENABLED)[0] >> _BIT & 1

    def _init(self) -> None:
        cpu, npu = self._cpu, NPUS[self._target]
        assert isinstance(npu, U55)
        if cpu[1] not in _NPU_ADDRESSES:
            self._warn(
                f"ethosu_init is given {cpu[1]:#010x}, and a Corstone-300 has its NPU at {_NPU_ADDRESSES[0]:#x}."
            )
        family, (secure, privileged) = self._target.split("-")[1], cpu.words(cpu[SP], 2)
        cpu.set_word(_ID, _IDS[family])
        cpu.set_word(_CONFIG, list(_IDS).index(family) << 28 | npu.banks * npu.cores << 8 | npu.macs.bit_length() - 1)
        cpu.set_word(_PROT, bool(privileged) | (not secure) << 1)
        cpu[1] = _REGISTERS
        self._stops.once_at(cpu[LR] & ~1, self._after_init)

    def _after_init(self) -> None:
        if self._cpu[0] and not self._is_arms:
            self._warn(f"ethosu_init failed, and is taken to have worked. Is the driver built for the {self._target}?")
            self._cpu[0] = 0

    def _invoke(self) -> None:
        inference = Inference(self._cpu, self._firmware, self._target)
        if self._is_arms:
            self._stops.after_write(_CMD, lambda: self._commanded(inference))
        else:
            self._run(inference)
            self._cpu.leave_function(0)

    def _wait(self) -> None:
        if not self._is_arms:
            self._cpu.leave_function(0)

    def _commanded(self, inference: Inference) -> None:
        cpu = self._cpu
        if not (command := cpu.words(_CMD)[0]) & _START:
            self._stops.after_write(_CMD, lambda: self._commanded(inference))
            return
        self._run(inference)
        cpu.set_word(_CMD, command & ~_START)
        cpu.set_word(_STATUS, _FINISHED)
        cpu.execute(_STORE_R1_AT_R0, {0: _PENDING, 1: 1 << _BIT})  # A debugger's own write does not reach the NVIC.

    def _run(self, inference: Inference) -> None:
        inference.run(self._npu, self._warn)
        self.payloads.append(inference.payload)
