"""The NPU and memory system that every leg compiles for."""

import configparser
import contextlib
import hashlib
import io
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatch
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Literal, Self

from difftest.errors import InputError
from difftest.records.schema import Simulator
from difftest.targets.npu import NPUS, U55, Npu

DEFAULT_TARGET = "ethos-u55-128"

# Family: (MAC counts, default system configuration, default memory mode). The defaults are ExecuTorch's.
_FAMILIES = {
    "ethos-u55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ((256, 512), "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}
TARGETS = {f"{family}-{macs}": defaults for family, (sizes, *defaults) in _FAMILIES.items() for macs in sizes}
Area = Literal["const", "arena", "cache"]
# System configurations of Alif's and Synaptics' files, in which the second memory is an SRAM.
_ONLY_SRAM = ("*sram_only", "rtss_*_dtcm_only", "rtss_*_dtcm_sram", "sr100_*_weights_lpmem")
_ARENA, _LEAST_RAM = "--arena-cache-size", "--optimise=Size"
_MEMORY_KEYS = ("clock_scale", "ports_used", "burst_length", "read_latency", "write_latency", "max_reads", "max_writes")
_KEYS = [
    *("inherit", "core_clock", "axi0_port", "axi1_port"),
    *("const_mem_area", "arena_mem_area", "cache_mem_area", "arena_cache_size"),
    *(f"{memory}_{key}" for memory in ("Sram", "Dram", "OnChipFlash", "OffChipFlash") for key in _MEMORY_KEYS),
]


@dataclass(frozen=True)
class Target:
    """An accelerator, its memory system and Vela's options. Make one with `Target.named`.

    `config_text` is the file at `config` as it was first read, in the plain form that both of Vela's parsers accept.
    """

    name: str
    system_config: str
    memory_mode: str
    config: Path = field(compare=False)
    config_text: str = field(repr=False)
    extra_flags: tuple[str, ...] = ()

    @classmethod
    def named(
        cls,
        name: str = DEFAULT_TARGET,
        config: Path | str | None = None,
        system_config: str | None = None,
        memory_mode: str | None = None,
        extra_flags: Sequence[str] = (),
        more_sections: Mapping[str, Mapping[str, object]] | None = None,
    ) -> Self:
        """Check a target as the user named it, and fill in its defaults."""
        known_name = name.strip().lower()
        if known_name not in TARGETS:
            raise InputError(f"unknown target {name!r}; known: {', '.join(TARGETS)}")
        default_system, default_mode = TARGETS[known_name]
        path = Path(config or str(resources.files("difftest.Arm") / "vela.ini")).expanduser().absolute()
        ini = _read_ini(path)
        ini.read_dict(more_sections or {})
        text = io.StringIO()
        ini.write(text, space_around_delimiters=False)
        target = cls(
            known_name,
            _known_section(ini, path, "System_Config.", "system configuration", system_config or default_system),
            _known_section(ini, path, "Memory_Mode.", "memory mode", memory_mode or default_mode),
            path,
            text.getvalue(),
            tuple(extra_flags),
        )
        if config or system_config or memory_mode:  # The defaults are known to be good, and Vela is slow to import.
            _check_keys(target)
            _check_with_vela(target)
        return target

    @property
    def macs(self) -> int:
        """Multiply-accumulates a cycle."""
        return self.npu.macs

    @property
    def npu(self) -> Npu:
        return NPUS[self.name]

    @property
    def simulator(self) -> Simulator:
        return "u55" if isinstance(self.npu, U55) else "u85"

    @cached_property
    def system(self) -> dict[str, str]:
        """The system configuration's and the memory mode's keys, with those that they inherit."""
        ini = _parser()
        ini.read_string(self.config_text)

        def keys(name: str, *heirs: str) -> dict[str, str]:
            own = dict(ini[name]) if name in ini and name not in heirs else {}
            return (keys(own["inherit"], name, *heirs) if "inherit" in own else {}) | own

        return keys(f"System_Config.{self.system_config}") | keys(f"Memory_Mode.{self.memory_mode}")

    @property
    def clock_hz(self) -> float:
        if "core_clock" not in self.system:
            raise InputError(f"{self.config}: system configuration {self.system_config} has no core_clock")
        return float(self.system["core_clock"])

    def port_of(self, area: Area) -> int:
        """Which of the NPU's two ports leads to it."""
        return int(self.system.get(f"{area}_mem_area", "Axi0")[-1])

    def memory_of(self, area: Area) -> str:
        """Such as "Sram" or "OffChipFlash"."""
        return self.system.get(f"axi{self.port_of(area)}_port", "Sram")

    @property
    def has_constants_in_ram(self) -> bool:
        """Vela has only one SRAM, so vendors call a second one flash. No real flash is as quick as the first."""
        memory = self.memory_of("const")
        rate, sram_rate = (float(self.system.get(f"{each}_clock_scale", 1)) for each in (memory, "Sram"))
        is_known = any(fnmatch(self.system_config.lower(), name) for name in _ONLY_SRAM)
        return memory == "Sram" or is_known or (memory.endswith("Flash") and rate >= sram_rate)

    @property
    def weight_bytes_a_cycle(self) -> float:
        return self.bytes_a_cycle(self.memory_of("const"))

    def bytes_a_cycle(self, memory: str) -> float:
        return self.npu.bus_bytes * self.ports_to(memory) * float(self.system.get(f"{memory}_clock_scale", 1))

    def ports_to(self, memory: str) -> int:
        return int(self.system.get(f"{memory}_ports_used", 1))

    def ram_bytes(self, scratch: int, sram: int, file: int) -> int:
        """What the NPU needs of RAM. `sram` is a further buffer only where the scratch lies in another memory.

        The weights and the commands are read from the program's `file`, so all of it lies where they do.
        """
        cache = sram if self.memory_of("arena") != self.memory_of("cache") else 0
        return scratch + cache + (file if self.has_constants_in_ram else 0)

    def with_arena(self, size: int | None) -> Self:
        """The same, with Vela told to fit its SRAM into `size` bytes, or to take what it likes."""
        others = (flag for flag in self.extra_flags if not flag.startswith(_ARENA))
        return replace(self, extra_flags=(*others, *([f"{_ARENA}={size}"] if size is not None else [])))

    def for_least_ram(self) -> Self:
        return replace(self, extra_flags=(*self.with_arena(None).extra_flags, _LEAST_RAM))

    def for_speed(self) -> Self:
        return replace(self, extra_flags=tuple(flag for flag in self.extra_flags if flag != _LEAST_RAM))

    def write_config(self, folder: Path) -> Path:
        """Write `config_text` into `folder`. Vela itself cannot read a file with a byte order mark."""
        path = folder.absolute() / "vela.ini"
        path.write_text(self.config_text, encoding="utf-8")
        return path

    def vela_flags(self, config: Path | None = None) -> list[str]:
        """The flags that both flows share. `config` names a copy made by `write_config`."""
        return [
            f"--accelerator-config={self.name}",
            f"--config={config or self.config}",
            f"--system-config={self.system_config}",
            f"--memory-mode={self.memory_mode}",
            *self.extra_flags,
        ]

    def fingerprint(self) -> str:
        """A cache key. It follows what the configuration says, not where it is kept."""
        parts = [self.name, self.system_config, self.memory_mode, self.config_text, self.extra_flags]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _parser() -> configparser.ConfigParser:
    ini = configparser.ConfigParser(inline_comment_prefixes=(";", "#"), interpolation=None)
    ini.optionxform = str  # type: ignore[assignment, method-assign]  # Vela's native parser minds the case of keys.
    return ini


def _read_ini(path: Path) -> configparser.ConfigParser:
    ini = _parser()
    try:
        ini.read_string(path.read_text(encoding="utf-8-sig"), path.name)
    except OSError as error:
        raise InputError(f"cannot read the Vela configuration {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    except configparser.Error as error:
        raise InputError(f"{path} is not a Vela configuration: {' '.join(str(error).split())}") from error
    return ini


def _known_section(ini: configparser.ConfigParser, path: Path, prefix: str, what: str, name: str) -> str:
    known = [section.removeprefix(prefix) for section in ini.sections() if section.startswith(prefix)]
    if name not in known:
        raise InputError(f"{path} has no {what} {name!r}; known: {', '.join(known) or 'none'}")
    return name


def _check_keys(target: Target) -> None:
    """Vela passes over a key that it does not know, and its default can change the figures many times over."""
    for key in target.system:
        if key not in _KEYS:
            alike = [known for known in _KEYS if known.lower() == key.lower()] or get_close_matches(key, _KEYS, 1)
            hint = f"; it reads {alike[0]!r}" if alike else ""
            raise InputError(f"{target.config}: Vela would ignore the key {key!r}{hint}")


def _check_with_vela(target: Target) -> None:
    """Have Vela read the values now, so that a bad one is a usage error and not a failure of every leg."""
    from ethosu.vela.architecture_features import ArchitectureFeatures
    from ethosu.vela.errors import VelaError

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        try:
            ArchitectureFeatures(
                vela_config_files=[str(target.write_config(Path(folder)))],
                accelerator_config=target.name,
                system_config=target.system_config,
                memory_mode=target.memory_mode,
                max_blockdep=ArchitectureFeatures.MAX_BLOCKDEP,
                verbose_config=False,
                arena_cache_size=None,
            )
        except RecursionError as error:
            raise InputError(f"{target.config}: sections inherit from each other in a circle") from error
        except KeyError as error:
            raise InputError(f"{target.config}: Vela knows no memory or port named {error}") from error
        except (VelaError, ValueError, configparser.Error) as error:
            raise InputError(f"{target.config}: {getattr(error, 'data', error)}") from error
    if not target.clock_hz > 0:
        raise InputError(f"{target.config}: core_clock must be above zero")
