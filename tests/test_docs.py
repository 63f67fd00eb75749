"""The `difftest` commands in the README and the docs, and their links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from difftest.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What makes each command small, and keeps it out of the checkout.
SMALLER = {
    r"^(\.venv/bin/)?difftest": f"{shlex.quote(sys.executable)} -m difftest",
    r" nightly ": " nightly relu tanh --fuzz-minutes 0 ",
    r" accept out": " accept out --baseline baseline.jsonl",
    r"--examples \d+": "--examples 2 --reduce-seconds 0",
    r"'conv_\*'|big_mean crnn": "conv_1x1",
    r"--toolchain \S+": f"--toolchain {shlex.quote(sys.executable)}",
}
RUN_ELSEWHERE = {
    "README.md": "test_tutorial.py",
    "tutorial.md": "test_tutorial.py",
    "streaming.md": "test_streaming_tutorial.py",
    "files.md": "test_published_files.py",
    "results.md": "test_trained.py",
    "scaling.md": "test_cluster.py",
    "simulator.md": "test_simulate.py",
}


def commands(page):
    blocks = re.findall(r"^```\w*\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return re.findall(r"^(?:\.venv/bin/)?difftest .*", "".join(blocks), re.MULTILINE)


@pytest.mark.parametrize("command", [command for page in PAGES for command in commands(page)])
def test_a_command_has_only_real_options(command):
    _, name, *arguments = shlex.split(command, comments=True)
    known = {flag for parameter in get_command(app).commands[name].params for flag in parameter.opts}
    assert {word for word in arguments if word.startswith("--")} <= known


@pytest.fixture(scope="module")
def trained(shell, tmp_path_factory):
    """What the tutorials' scripts write, which the other pages' examples use."""
    folder = tmp_path_factory.mktemp("trained")
    shell(f"python {ROOT}/examples/digits.py && python {ROOT}/examples/whistles.py", folder)
    return folder


@pytest.mark.nightly
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page.name not in RUN_ELSEWHERE], ids=lambda page: page.name
)
def test_a_page_s_commands_run_in_order(page, trained, tmp_path, request):
    if any(" emulate " in command for command in commands(page)):
        request.getfixturevalue("arm_tools")
    for path in (ROOT / "examples", ROOT / "results", *trained.iterdir()):
        (tmp_path / path.name).symlink_to(path)
    for command in commands(page):
        for pattern, replacement in SMALLER.items():
            command = re.sub(pattern, replacement, command)
        result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, command + result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


def test_the_readme_s_command_is_the_tutorial_s():
    assert [each.removeprefix(".venv/bin/") for each in commands(ROOT / "README.md")] == commands(
        ROOT / "docs/tutorial.md"
    )
