import pickle
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tensorflow():
    """Calls a function of tensorflow_child.py, by name, in one long-lived process."""
    command = [sys.executable, Path(__file__).with_name("tensorflow_child.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:

        def call(name, *arguments):
            pickle.dump((name, arguments), child.stdin)
            child.stdin.flush()
            reply = pickle.load(child.stdout)
            if isinstance(reply, Exception):
                raise reply
            return reply

        yield call
