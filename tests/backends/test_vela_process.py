import os
import select
from contextlib import closing

from difftest.backends.vela_process import VelaProcess
from difftest.targets.target import Target


def test_the_child_does_not_hold_its_callers_pipes_open():
    reading, writing = os.pipe()
    with closing(VelaProcess()) as vela, os.fdopen(reading, "rb") as reader:
        assert vela.figures(b"not a graph", Target.named()) is None
        assert vela._child is not None, "the child must still be alive for this test to show anything"
        os.close(writing)
        assert select.select([reader], [], [], 10)[0] == [reader]
        assert reader.read() == b""
