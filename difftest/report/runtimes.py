"""Words for the runtimes: what each costs, and why one cannot run a program."""

from collections.abc import Callable

from difftest.records.schema import CpuOp, Record, Runtime, RuntimeCosts
from difftest.records.status import runtime_of
from difftest.report import advice, words
from difftest.targets.runtimes import RUNTIMES


def refusal(runtime: Runtime, named: list[CpuOp], has_builtins: bool) -> str:
    """With `has_builtins`, TFLite Micro could run them."""
    places = (
        each["op"] + (f" in {at}" if (at := words.place(each["module"], each["source"])) else "") for each in named
    )
    what = words.some(list(dict.fromkeys(places)), 6)
    why = f"TFLite Micro has no built-in for {what}"
    if runtime == "c":
        why = f"--runtime c runs only the NPU, and {what} would be on the CPU"
    others = "tflm or executorch" if has_builtins else "executorch"
    return f"{why}. {advice.advise(named[0])} Or use --runtime {others}"


def titles(record: Record) -> dict[str, str]:
    """The program's own runtime comes first."""
    names = sorted(RUNTIMES, key=lambda name: name != runtime_of(record))
    return {name: RUNTIMES[name].title for name in names if name in record.get("runtimes", {})}


def rows(record: Record) -> list[tuple[str, list[str]]]:
    """A figure that was not read from a built file has a tilde."""
    costs = [record["runtimes"][name] for name in titles(record)]

    def of_file(size: Callable[[RuntimeCosts], int]) -> list[str]:
        return [("" if each["is_built"] else "~") + words.kib(size(each)) for each in costs]

    def microseconds(each: RuntimeCosts) -> str:
        return f"~{each['instructions'] / record['system']['clock_hz'] * 1e6:,.1f} us"

    return [
        ("Flash", of_file(lambda each: each["file_bytes"])),
        ("Flash for code, with the driver", [f"~{words.kib(each['code_bytes'])}" for each in costs]),
        ("RAM in all", of_file(lambda each: each["ram_bytes"])),
        ("  the runtime's own", [f"~{words.kib(each['runtime_bytes'])}" for each in costs]),
        ("Copied by the CPU", of_file(lambda each: each["copied_bytes"])),
        ("CPU time, with those copies", list(map(microseconds, costs))),
    ]


def legend(record: Record) -> str:
    runtime = runtime_of(record)
    others = " The others are left out, since they treat CPU operators differently." if len(titles(record)) == 1 else ""
    return (
        f"~ is estimated; the rest is measured from {RUNTIMES[runtime].file}. CPU time takes an instruction as one "
        f"cycle of the NPU's clock, and leaves out CPU operators.{others}"
    )
