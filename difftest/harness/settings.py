"""The choices that apply to every case of a run, checked once."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from difftest.errors import InputError
from difftest.frontends.sources import Data, existing
from difftest.harness.workers.toolchain import Toolchain
from difftest.search.goals import Options
from difftest.targets.target import DEFAULT_TARGET, Target

DEFAULT_TIMEOUT = 1800.0
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


@dataclass(frozen=True)
class Settings:
    """`flags` are the command's options that give these settings."""

    target: Target
    options: Options
    data: Data
    reference: bool = True  # whether there is a TFLite leg
    tflite: Path | None = None
    sram_budget: int | None = None
    flash_budget: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    flags: tuple[str, ...] = ()
    toolchain: Toolchain | None = None
    min_sqnr: float | None = None

    def toolchain_of(self, leg: str) -> Toolchain | None:
        """None where the leg runs in this environment."""
        return self.toolchain if self.toolchain and leg in self.toolchain.legs else None

    @classmethod
    def of(
        cls,
        *,
        reference: bool = True,
        target: str = DEFAULT_TARGET,
        vela_config: Path | str | None = None,
        system_config: str | None = None,
        memory_mode: str | None = None,
        sram_budget: int | str | None = None,
        flash_budget: int | str | None = None,
        keep_io: bool = False,
        tflite: Path | str | None = None,
        calibration: Path | str | None = None,
        labels: Path | str | None = None,
        disable_pass: Sequence[str] = (),
        timeout: float | None = None,
        toolchain: Path | str | None = None,
        min_sqnr: float | None = None,
        unplanned_io: bool = False,
    ) -> Self:
        """From the options as a user gives them."""
        sram, flash = _bytes(sram_budget, "--sram-budget"), _bytes(flash_budget, "--flash-budget")
        if labels is not None and calibration is None:
            raise InputError("--labels needs --calibration, the samples that the labels belong to")
        if tflite is not None and not reference:
            raise InputError("--tflite is a reference to compare with, so it goes with `compare`")
        if timeout is not None and not timeout > 0:
            raise InputError("--timeout must be above zero")
        if min_sqnr is not None and not math.isfinite(min_sqnr):
            raise InputError("--min-sqnr takes a number of decibels, such as 20")
        disabled = _known_passes([disable_pass] if isinstance(disable_pass, str) else disable_pass)
        arena = [] if sram is None else [f"--arena-cache-size={sram}"]
        given = {
            "--target": None if target == DEFAULT_TARGET else target,
            "--vela-config": vela_config,
            "--system-config": system_config,
            "--memory-mode": memory_mode,
            "--sram-budget": sram,
            "--flash-budget": flash,
            "--tflite": tflite,
            "--calibration": calibration,
            "--labels": labels,
            "--toolchain": toolchain,
            "--min-sqnr": min_sqnr,
        }
        flags = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
        flags += ["--keep-io"] * keep_io + ["--unplanned-io"] * unplanned_io
        flags += [word for name in disabled for word in ("--disable-pass", name)]
        return cls(
            Target.named(target, vela_config, system_config, memory_mode, arena),
            Options(keep_io, disabled, unplanned_io),
            Data(
                None if calibration is None else existing(calibration, folder_too=True),
                None if labels is None else existing(labels),
            ),
            reference,
            None if tflite is None else existing(tflite),
            sram,
            flash,
            timeout or DEFAULT_TIMEOUT,
            tuple(flags),
            None if toolchain is None else Toolchain.at(toolchain),
            min_sqnr,
        )


def _bytes(size: int | str | None, option: str) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?", str(size).strip().lower().replace("_", ""))
    count = int(float(match[1]) * _UNITS[match[2] or ""]) if match and (match[2] or "." not in match[1]) else 0
    if not 0 < count <= 1 << 32:
        raise InputError(f"{option} takes a size up to 4G, such as 262144, 256K, 256KiB or 1.5M, not {size!r}")
    return count


def _known_passes(names: Sequence[str]) -> tuple[str, ...]:
    if not names:
        return ()
    from difftest.passes import PASSES

    known = sorted({each.name for each in PASSES})
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"unknown pass {unknown[0]!r}; known: {', '.join(known)}")
    return tuple(sorted(set(names)))
