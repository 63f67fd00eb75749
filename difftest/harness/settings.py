"""The choices that apply to every case of a run, checked once."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from difftest import adapt
from difftest.errors import InputError
from difftest.frontends.sources import Data, Function, Items, Preparation, existing, parse_function
from difftest.harness.workers.toolchain import Toolchain
from difftest.numerics.metric import Metric
from difftest.search.goals import Goal, Options, Precision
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
        calibration: Path | str | Items | None = None,
        labels: Path | str | None = None,
        disable_pass: Sequence[str] = (),
        timeout: float | None = None,
        toolchain: Path | str | None = None,
        min_sqnr: float | None = None,
        unplanned_io: bool = False,
        max_loss: float | None = None,
        metric: str | None = None,
        precision: str = "auto",
        goal: str = "speed",
        state: Sequence[str] | str = (),
        preprocess: str | None = None,
        sample_range: str | Sequence[float] | None = None,
        sample_size: str | Sequence[int] | int | None = None,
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
        if max_loss is not None and not 0 <= max_loss < math.inf:
            raise InputError("--max-loss takes the points of top-1, or the amount of --metric, that may be lost")
        if (max_loss is not None or metric is not None) and calibration is None:
            raise InputError(
                "--max-loss and --metric need --calibration, since synthetic samples have no right answers"
            )
        if calibration is None and any(each is not None for each in (preprocess, sample_range, sample_size)):
            raise InputError("--preprocess, --sample-range and --sample-size go with a folder after --calibration")
        states = [state] if isinstance(state, str) else list(state or ())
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
            "--calibration": "SAMPLES" if isinstance(calibration, Items) else calibration,
            "--labels": labels,
            "--toolchain": toolchain,
            "--min-sqnr": min_sqnr,
            "--max-loss": max_loss,
            "--metric": metric,
            "--precision": None if precision == "auto" else precision,
            "--goal": None if goal == "speed" else goal,
            "--preprocess": preprocess,
            "--sample-range": _as_typed(sample_range, ":"),
            "--sample-size": _as_typed(sample_size, "x"),
        }
        flags = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
        flags += ["--keep-io"] * keep_io + ["--unplanned-io"] * unplanned_io
        flags += [word for name in disabled for word in ("--disable-pass", name)]
        flags += [word for pair in states for word in ("--state", pair)]
        chosen = _one_of(goal, Goal, "--goal"), _one_of(precision, Precision, "--precision")
        return cls(
            Target.named(target, vela_config, system_config, memory_mode, arena),
            Options(keep_io, disabled, unplanned_io, *chosen, min_sqnr, max_loss),
            Data(
                None if calibration is None else _samples(calibration),
                None if labels is None else existing(labels),
                None if metric is None else _metric(metric),
                tuple(map(_pair, states)),
                _preparation(preprocess, _as_typed(sample_range, ":"), _as_typed(sample_size, "x")),
                max_loss is not None,
            ),
            reference,
            None if tflite is None else existing(tflite),
            sram,
            flash,
            timeout or DEFAULT_TIMEOUT,
            tuple(flags),
            None if toolchain is None else Toolchain.at(toolchain),
        )


def _one_of(given: str, choices: Any, option: str) -> Any:
    if (word := str(given).strip().lower()) not in get_args(choices):
        raise InputError(f"{option} takes one of {', '.join(get_args(choices))}, not {given!r}")
    return word


def _as_typed(value: object, mark: str) -> str | None:
    return mark.join(map(str, value)) if isinstance(value, tuple | list) else None if value is None else str(value)


def _samples(given: Path | str | Items) -> Path | Function | Items:
    if isinstance(given, Items):
        return given
    names_a_function = re.search(r"\.py(:\w*)?$", str(given), re.IGNORECASE)
    return parse_function(given, "--calibration") if names_a_function else existing(given, folder_too=True)


def _metric(given: str) -> Metric:
    file, name = parse_function(given, "--metric")
    return Metric(str(file), file.read_bytes(), name)


def _pair(given: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"\s*(\w+)\s*=\s*(\d+)\s*", given)):
        raise InputError(
            f"--state takes an input's number or name and an output's number, as in 1=1 or h=1, not {given!r}"
        )
    return match[1], match[2]


def _preparation(function: str | None, span: str | None, size: str | None) -> Preparation:
    if function is not None and (span or size):
        raise InputError("--preprocess does all the preparation, so it goes without --sample-range and --sample-size")
    ends = re.fullmatch(r"\s*(-?\d*\.?\d+)\s*[:,]\s*(-?\d*\.?\d+)\s*", span or "")
    if span is not None and not (ends and float(ends[1]) < float(ends[2])):
        raise InputError(f"--sample-range takes the lowest and the highest value, as in 0:1 or -1:1, not {span!r}")
    if size is not None and not re.fullmatch(r"\s*[1-9]\d*(\s*[x,]\s*[1-9]\d*)?\s*", size, re.IGNORECASE):
        raise InputError(f"--sample-size takes a height and a width, as in 96x96, or a sound's length, not {size!r}")
    return Preparation(
        None if function is None else parse_function(function, "--preprocess"),
        (float(ends[1]), float(ends[2])) if ends else None,
        None if size is None else tuple(map(int, re.findall(r"\d+", size))),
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
    from difftest.passes import PASSES, RETIRED

    known = sorted({*(each.name for each in PASSES), *adapt.NAMES})
    if unknown := [name for name in names if name not in (*known, *RETIRED)]:
        raise InputError(f"unknown pass {unknown[0]!r}; known: {', '.join(known)}")
    return tuple(sorted(set(names)))
