"""The `difftest` fixture, for asserting parity or a budget in a team's own tests. It loads nothing until used."""

from argparse import ArgumentTypeError
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from difftest.harness.runner import Runner
    from difftest.harness.suite import Member
    from difftest.records.schema import Record


class Checks:
    """Each method takes what `difftest.compare` takes, but for `jobs` and `cache`, and returns the record."""

    def __init__(self, runner: "Runner", target: str | None = None) -> None:
        self._runner, self._target = runner, target

    def assert_parity(self, model: Any, example_inputs: Any = None, **options: Any) -> "Record":
        __tracebackhide__ = True
        record = self._run(model, example_inputs, reference=True, **options)
        _fail(record, [] if record["verdict"] == "parity" else [f"{record['verdict']}: {record['reason']}"])
        return record

    def assert_budget(
        self,
        model: Any,
        example_inputs: Any = None,
        *,
        sram: int | str | None = None,
        flash: int | str | None = None,
        cycles: int | None = None,
        milliseconds: float | None = None,
        sqnr_db: float | None = None,
        cpu_ops: int = 0,
        **options: Any,
    ) -> "Record":
        """The program is right and within each limit. `sqnr_db` is a least value. TensorFlow is not started."""
        from difftest.report.figures import seconds

        __tracebackhide__ = True
        record = self._run(model, example_inputs, reference=False, sram_budget=sram, flash_budget=flash, **options)
        if record["verdict"] in ("error", "wrong"):
            _fail(record, [str(record["reason"])])
        leg = record["legs"]["tuned"]
        limits = {
            "CPU operators": (len(leg["cpu_ops"]), cpu_ops),
            "cycles": (leg["cycles"] or 0, cycles),
            "milliseconds": (seconds(record, leg) * 1e3, milliseconds),
        }
        problems = [
            f"{name}: {figure:,.10g} is over the limit of {limit:,}"
            for name, (figure, limit) in limits.items()
            if limit is not None and figure > limit
        ]
        if sqnr_db is not None and (leg["sqnr_db"] or 0) < sqnr_db:
            problems.append(f"SQNR: {leg['sqnr_db']} dB is under the limit of {sqnr_db} dB")
        _fail(record, problems)
        return record

    def _assert_well(self, member: "Member") -> None:
        from difftest.records.status import is_well, missed_bounds

        record = member.record(self._runner.submit(member.source, member.settings))
        if not is_well(record):
            why = "; ".join(missed_bounds(record)) or f"{record['verdict']}: {record['reason']}"
            pytest.fail(f"{member.name}: {why}\nReproduce with: {record['command']}", pytrace=False)

    def _run(self, model: Any, example_inputs: Any, **options: Any) -> "Record":
        from difftest.api import run_on

        if self._target and options.get("target") is None and options.get("board") is None:
            options["target"] = self._target
        return run_on(self._runner, model, example_inputs, **options)


def _fail(record: "Record", problems: list[str]) -> None:
    from difftest.records.status import unshown_bounds

    __tracebackhide__ = True
    problems = [*problems, *unshown_bounds(record)]
    over = [
        f"{name}: {budget['used_bytes']:,} bytes is over the budget of {budget['limit_bytes']:,}"
        for name, budget in record["budgets"].items()
        if not budget["met"] and budget["used_bytes"] is not None
    ]
    failed = record["verdict"] in ("error", "wrong")
    unusable = [f"not usable: {reason}" for reason in record["usable"]["reasons"] if not failed]
    if unusable or problems or over:
        raise AssertionError(f"{record['case']}: {'; '.join([*unusable, *problems, *over])}")


@pytest.fixture(scope="session", name="difftest")
def _difftest(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Iterator[Checks]:
    """Has `assert_parity` and `assert_budget`. Its workers stay warm from one test to the next."""
    from difftest.harness.runner import Runner

    with Runner.local(tmp_path_factory.mktemp("difftest") / "difftest.log") as runner:
        yield Checks(runner, pytestconfig.getoption("difftest_target"))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("difftest").addoption(
        "--difftest-target",
        type=_target_name,
        metavar="NAME",
        help="The NPU for tests and suites that name neither a target nor a board. By default, ethos-u55-128.",
    )


def _target_name(name: str) -> str:
    from difftest.errors import InputError
    from difftest.targets.target import Target

    try:
        return Target.named(name).name
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "parity: compares one model with its TFLite twin")


def pytest_collect_file(parent: pytest.Collector, file_path: Path) -> pytest.Collector | None:
    """A suite is collected where it is named on the command line, or called NAME.suite.toml."""
    is_named = file_path.suffix == ".toml" and parent.session.isinitpath(file_path)
    return _Suite.from_parent(parent, path=file_path) if is_named or file_path.name.endswith(".suite.toml") else None


class _Suite(pytest.Module):
    """As a module of one test, so that its cases get fixtures."""

    def _getobj(self) -> ModuleType:
        from difftest.errors import InputError
        from difftest.harness.suite import read_suites

        notes: list[str] = []
        try:
            members = read_suites([self.path], notes, target=self.config.getoption("difftest_target"))
        except InputError as error:
            raise self.CollectError(str(error)) from None
        if notes:
            pytest.skip(notes[0], allow_module_level=True)

        @pytest.mark.parity
        @pytest.mark.parametrize("member", members, ids=lambda member: member.name.partition("/")[2])
        def test_parity(difftest: Checks, member: "Member") -> None:
            difftest._assert_well(member)

        module = ModuleType(self.path.stem)
        vars(module).update(test_parity=test_parity, __file__=str(self.path))
        return module
