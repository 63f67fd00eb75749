"""The second tutorial's own commands, and its header's state."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from difftest.execute.load import load_result
from difftest.records.files import read_records

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")
# Does as firmware would, with the NPU's part left to whatever answers on its standard input.
FIRMWARE = """
#include <stdio.h>
#include "out/whistles/model.h"

int main(void) {
    whistles_input1_t state[WHISTLES_INPUT1_COUNT];
    whistles_output0_t scores[WHISTLES_OUTPUT0_COUNT];
    whistles_output1_t next[WHISTLES_OUTPUT1_COUNT];
    size_t wrong = 0;
    whistles_reset_state(state);
    for (size_t step = 0; step != WHISTLES_TEST_STEPS; step++) {
        fwrite(whistles_test_steps_input0[step], 1, WHISTLES_INPUT0_BYTES, stdout);
        fwrite(state, 1, sizeof state, stdout);
        fflush(stdout);
        if (!fread(scores, sizeof scores, 1, stdin) || !fread(next, sizeof next, 1, stdin)) return 2;
        wrong += whistles_self_test_step(step, scores, next, 0);
        whistles_carry_state(state, next);
    }
    return wrong != 0;
}
"""


@pytest.fixture(scope="module")
def home(followed):
    return followed("streaming.md")


def test_the_compiled_program_classifies_recordings_that_it_has_not_seen(home):
    [record] = read_records(home / "out/whistles")
    assert (record["verdict"], record["io"]["state"], record["legs"]["tuned"]["cpu_ops"]) == ("parity", [[1, 1]], [])
    right, count = re.search(r"(\d+) of (\d+) recordings", (home / "printed.txt").read_text()).groups()
    assert int(right) >= 0.9 * int(count)


@pytest.mark.parametrize("forgets", [False, True])
def test_the_self_test_passes_only_where_the_state_is_carried(home, shell, forgets):
    (home / "firmware.c").write_text(FIRMWARE.replace("whistles_carry_state(state, next);", "", forgets))
    shell("gcc -std=c99 -Wall -Werror firmware.c -o firmware -lm", home)
    [record] = read_records(home / "out/whistles")
    program = load_result({"model.pte": (home / "out/whistles/model.pte").read_bytes()}, record["legs"]["tuned"])
    blanks = [np.zeros(each["shape"], each["dtype"]) for each in record["io"]["inputs"]]
    with subprocess.Popen(home / "firmware", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as firmware:
        while all(firmware.stdout.readinto(each.data.cast("B")) for each in blanks):
            firmware.stdin.write(b"".join(each.tobytes() for each in program.run(blanks)))
            firmware.stdin.flush()
    assert firmware.returncode == forgets


def test_it_runs_as_firmware_with_its_state_in_the_arena(home, emulated):
    assert "passed on the Cortex-M55, 4 steps" in emulated("streaming.md", home)


def test_the_carried_state_loses_no_more_than_tflite_s(home):
    [record] = read_records(home / "out/whistles")
    assert record["legs"]["tuned"]["sqnr_db"] > record["legs"]["tflite"]["sqnr_db"] - 2
