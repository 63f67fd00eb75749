"""The choices that apply to every case of a run, checked once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from difftest.errors import InputError
from difftest.frontends.sources import Data, Items, Source, existing, format_of
from difftest.records.schema import Runtime
from difftest.records.status import WEIGHT_CHANGES
from difftest.search.goals import Bounds, Goal, Options, Precision
from difftest.settings import parse
from difftest.targets.boards import Board, board_named
from difftest.targets.target import DEFAULT_TARGET, Target
from difftest.workers.toolchain import Toolchain

DEFAULT_TIMEOUT = 1800.0
_VARIABLES = "variables"
_USUAL_SECONDS = 300.0  # A longer time limit lets each step of the search do more than it does by default.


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
    time_limit: float | None = None
    has_stock: bool = True
    has_advice: bool = True
    board: str | None = None

    def for_model(self, source: Source) -> Self:
        """With the defaults of its format. Only a PyTorch model has a `stock` leg."""
        if (kind := format_of(source)) == "pytorch":
            return self
        if kind == "onnx":
            return replace(self, has_stock=False)
        runtime = self.options.runtime if "--runtime" in self.flags else "tflm"
        _check_unplanned(self.options.unplanned_io, runtime)
        return replace(self, has_stock=False, options=replace(self.options, keep_io=True, runtime=runtime))

    @property
    def budgets(self) -> Bounds:
        return Bounds(sram_budget=self.sram_budget, flash_budget=self.flash_budget)

    def toolchain_of(self, leg: str) -> Toolchain | None:
        """None where the leg runs in this environment."""
        return self.toolchain if self.toolchain and leg in self.toolchain.legs else None

    @classmethod
    def of(
        cls,
        *,
        reference: bool = True,
        target: str | None = None,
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
        time_limit: float | None = None,
        stock: bool = True,
        advice: bool = True,
        runtime: str | None = None,
        board: str | None = None,
        classes: Path | str | Sequence[str] | None = None,
        keep_weights: bool = False,
    ) -> Self:
        """From the options as a user gives them."""
        sram, flash = parse.size(sram_budget, "--sram-budget"), parse.size(flash_budget, "--flash-budget")
        if labels is not None and calibration is None:
            raise InputError("--labels needs --calibration, the samples that the labels belong to")
        if classes is not None and calibration is None:
            raise InputError("--classes needs --calibration, the samples whose classes it names")
        if tflite is not None and not reference:
            raise InputError("--tflite is a reference to compare with, so it goes with `compare`")
        if timeout is not None and not timeout > 0:
            raise InputError("--timeout must be above zero")
        if time_limit is not None and not 0 < time_limit < math.inf:
            raise InputError("--time-limit takes a number of seconds above zero")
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
        disabled = parse.known_passes([disable_pass] if isinstance(disable_pass, str) else disable_pass)
        chip = None if board is None else board_named(board)
        runs_on = parse.one_of("executorch" if runtime is None else runtime, Runtime, "--runtime")
        _check_unplanned(unplanned_io, runs_on)
        given = {
            "--runtime": None if runtime is None else runs_on,
            "--board": chip and chip.name,
            "--target": None if target == DEFAULT_TARGET and chip is None else target,
            "--vela-config": vela_config,
            "--system-config": system_config,
            "--memory-mode": memory_mode,
            "--sram-budget": sram,
            "--flash-budget": flash,
            "--tflite": tflite,
            "--calibration": "SAMPLES" if isinstance(calibration, Items) else calibration,
            "--labels": labels,
            "--classes": parse.as_typed(classes, ","),
            "--toolchain": toolchain,
            "--time-limit": time_limit,
            "--min-sqnr": min_sqnr,
            "--max-loss": max_loss,
            "--metric": metric,
            "--precision": None if precision == "auto" else precision,
            "--goal": None if goal == "speed" else goal,
            "--preprocess": preprocess,
            "--sample-range": parse.as_typed(sample_range, ":"),
            "--sample-size": parse.as_typed(sample_size, "x"),
        }
        flags = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
        switches = {
            "--keep-io": keep_io,
            "--keep-weights": keep_weights,
            "--unplanned-io": unplanned_io,
            "--no-stock": not stock,
            "--no-advice": not advice,
        }
        flags += [flag for flag, is_on in switches.items() if is_on]
        flags += [word for name in disabled for word in ("--disable-pass", name)]
        flags += [word for pair in states for word in ("--state", pair)]
        chosen = parse.one_of(goal, Goal, "--goal"), parse.one_of(precision, Precision, "--precision")
        return cls(
            _target(chip, target, vela_config, system_config, memory_mode, sram),
            Options(
                keep_io,
                tuple(sorted({*disabled, *WEIGHT_CHANGES})) if keep_weights else disabled,
                unplanned_io,
                *chosen,
                min_sqnr,
                max_loss,
                max((time_limit or 0) / _USUAL_SECONDS, 1.0),
                runs_on,
            ),
            Data(
                None if calibration is None else parse.samples(calibration),
                None if labels is None else existing(labels),
                None if metric is None else parse.metric(metric),
                tuple(parse.state_pair(each) for each in states if each != _VARIABLES),
                parse.preparation(preprocess, parse.as_typed(sample_range, ":"), parse.as_typed(sample_size, "x")),
                needs_answers=max_loss is not None,
                is_bounded=max_loss is not None or min_sqnr is not None,
                keeps_variables=_VARIABLES in states,
                keeps_float_ends=keep_io,
                classes=() if classes is None else parse.classes(classes),
            ),
            reference,
            None if tflite is None else existing(tflite),
            chip["sram_bytes"] if chip and sram is None else sram,
            chip["flash_bytes"] if chip and flash is None else flash,
            timeout or DEFAULT_TIMEOUT + (time_limit or 0),
            tuple(flags),
            None if toolchain is None else Toolchain.at(toolchain),
            time_limit,
            stock and (reference or runs_on == "executorch"),  # It can stand in only for a .pte.
            advice,
            chip.name if chip else None,
        )


def _check_unplanned(unplanned_io: bool, runtime: Runtime) -> None:
    if unplanned_io and runtime != "executorch":
        raise InputError(f"--unplanned-io is for ExecuTorch; under --runtime {runtime} the tensors are in the arena")


def _target(
    board: Board | None,
    name: str | None,
    config: Path | str | None,
    system: str | None,
    mode: str | None,
    sram: int | None,
) -> Target:
    """The board gives what the user has not. With a vela.ini of their own, that is only the NPU."""
    arena = [] if sram is None else [f"--arena-cache-size={sram}"]
    if board is None:
        return Target.named(DEFAULT_TARGET if name is None else name, config, system, mode, arena)
    if config is not None:
        return Target.named(name or board["target"], config, system, mode, arena)
    system, mode = system or board.system_config, mode or board["memory_mode"]
    return Target.named(name or board["target"], None, system, mode, arena, board.sections)
