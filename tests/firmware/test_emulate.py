"""Firmware on QEMU's Corstone-300. The tutorials' models are run by their own tests."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import difftest
from difftest.emulate.command import emulate
from difftest.formats import c_source
from difftest.models import CORPUS
from difftest.report import folder as folders
from difftest.settings import Settings

pytestmark = pytest.mark.usefixtures("arm_tools")
BOARD = Path(difftest.__file__).parent / "emulate/firmware"
COMMAND = [sys.executable, "-m", "difftest", "emulate"]


def run(path, *options):
    return subprocess.run([*COMMAND, path, *map(str, options)], capture_output=True, text=True)


@pytest.fixture
def elf(built, tmp_path):
    """Builds `users_firmware.c`. `change` makes another program of the model's."""

    def build(*flags, change=None, **options):
        model = built("plain", "c", **options)[0]
        program = c_source.read((model / "model.c").read_bytes())
        (tmp_path / "model.c").write_bytes(c_source.write(change(program) if change else program, "plain"))
        sources = Path(__file__).with_name("users_firmware.c"), tmp_path / "model.c"
        paths = f"-I{BOARD}", f"-I{model}", f"-T{BOARD / 'board.ld'}", "-o", tmp_path / "my, firmware.elf"
        subprocess.run(
            ["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-O1", "-nostartfiles", *flags, *sources, *paths], check=True
        )
        return tmp_path / "my, firmware.elf"

    return build


@pytest.mark.parametrize("name", ["crnn", "big_mean"])
def test_the_reports_that_this_project_began_from_run_as_firmware(runner, tmp_path, name):
    settings = Settings.of(reference=False, runtime="c", advice=False)
    outcome = runner.submit(CORPUS[name], settings, header=True).result()
    folders.write(tmp_path / name, outcome.record, outcome.files)
    result = run(tmp_path / name)
    assert (result.returncode, result.stderr) == (0, "")
    figures = dict(re.findall(r"^(Stack|CPU|Code|NPU) +([\d,]+)", result.stdout, re.MULTILINE))
    assert figures.pop("NPU") == f"{outcome.record['legs']['tuned']['cycles']:,}"
    assert [0 < int(figure) < 200 for figure in figures.values()] == [True] * 3


@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("returns_its_state", {}, 4),
        ("cached_frames", {}, 4),
        ("delay_line", {"target": "ethos-u65-256"}, 4),
        ("cached_frames", {"target": "ethos-u85-256"}, 4),
        ("odd_outputs", {}, 1),
    ],
)
def test_state_stays_in_the_arena(built, name, options, steps):
    result = run(built(name, "c", **options)[0])
    assert (result.returncode, f"passed on the Cortex-M55, {steps} step" in result.stdout) == (0, True)


def test_the_self_test_can_fail(built, tmp_path):
    folder = shutil.copytree(built("delay_line", "c")[0], tmp_path / "delay_line")
    text = (folder / "model.c").read_text()
    (folder / "model.c").write_text(re.sub(r" +memmove.*\n", "", text))
    result = run(folder)
    assert (result.returncode, "FAILED at step" in result.stdout) == (1, True)


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["-DSILENT"], 0), (["-DSTATUS=7"], 7), (["-DSTATUS=-256"], 1)])
def test_a_users_firmware_runs_with_its_own_driver_and_gives_its_status(elf, flags, status):
    result = run(elf(*flags))
    assert (result.returncode, result.stdout) == (status, "passed\n")
    assert "the NPU ran 1 stream" in result.stderr


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        (["-DSHIFT=4"], None, r"misaligned: the scratch at 0x\w+4 must be aligned to 16"),
        (["-DSHORT=64"], None, r"the scratch is too small: the NPU uses \d+ bytes, and `arena` has \d+"),
        ([], lambda each: replace(each, scratch_bytes=64), r"the scratch is too small.*the driver is given 64"),
        ([], lambda each: replace(each, constants=each.constants[:256]), "a buffer is too small.*region 0"),
        ([], lambda each: replace(each, constants=b"\x55" * len(each.constants)), "weight"),
        ([], lambda each: replace(each, payload=each.payload[:-64]), "illegal.*truncated"),
        (
            [],
            lambda each: replace(each, payload=each.payload[:32] + b"\xff\x03\0\0" + each.payload[36:]),
            "illegal.*0x03ff",
        ),
        (["-DFAULT"], None, r"CPU fault: HardFault at 0x0000\w+ in read_sensor: .*0xf0000010"),
        (["-DFAULT", "-DNO_HANDLER"], None, "CPU fault: .*(locked up|HardFault)"),
        (["-DHANG"], None, r"hangs.*in wait_for_a_button, and has called the NPU 0 time"),
        (["-DNO_INTERRUPT"], None, "in ethosu_invoke_v3. It has not enabled the NPU's interrupt, 56"),
    ],
)
def test_why_it_will_not_run_is_named(elf, flags, change, message):
    result = run(elf(*flags, change=change), "--timeout", 1.5)
    assert result.returncode == 1
    assert re.fullmatch(rf"difftest: .*{message}.*\n", result.stderr)


def test_a_wrong_mac_count_is_named_with_both_ways_out(elf):
    path = elf(board="himax-we2")
    result = run(path)
    assert (result.returncode, "compiled for an ethos-u55-64, and the NPU is an ethos-u55-128" in result.stderr) == (
        1,
        True,
    )
    assert run(path, "--target", "ethos-u55-64").returncode == 2  # This firmware's own driver wants 128.


def test_what_cannot_be_emulated_is_refused(elf, built, tmp_path, monkeypatch):
    def refused(path, message, target=None):
        with pytest.raises(difftest.InputError, match=message):
            emulate(path, target, None, print)

    (tmp_path / "cut.elf").write_bytes(elf().read_bytes()[:3000])
    refused(tmp_path / "cut.elf", "nor a whole ELF")
    refused(tmp_path / "absent.elf", "cannot read")
    refused(Path(sys.executable), "not linked firmware for a Cortex-M")
    refused(elf("-s"), "is stripped")
    refused(tmp_path, "has no report.json")
    refused(built("plain", "tflm")[0], "Build an ELF file.*cortex_m_corstone_300")
    refused(built("plain", "executorch")[0], "Build an ELF file.*executor_runner")
    refused(built("ranking", "c")[0], "made no program")
    refused(path := elf(), "no registers for an ethos-u85", "ethos-u85-256")
    monkeypatch.setenv("PATH", str(tmp_path))
    refused(path, "apt install qemu-system-arm")


def test_nothing_listens_and_nothing_outlives_the_command_even_if_it_is_killed(elf):
    with subprocess.Popen([*COMMAND, elf("-DHANG")], stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() == b"waiting\n"
        children = psutil.Process(command.pid).children(recursive=True)
        assert any("qemu" in child.name() for child in children)
        assert [each for child in children for each in child.net_connections("inet")] == []
        command.kill()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
