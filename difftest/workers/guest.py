"""A script for another environment's interpreter: serves jobs with this package and that environment's libraries."""

import importlib.util
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path


def _mount(name: str, folder: Path) -> None:
    """Import one package by its place. Putting its parent on sys.path would bring its neighbours too."""
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def serve(connection: Connection) -> None:
    packages, log, scratch = connection.recv()
    for name, folder in packages.items():
        _mount(name, Path(folder))
    from difftest.workers import child

    # Nothing is written to this pipe, so the read returns when the parent is gone.
    lifeline = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    child.start(Path(log), Path(scratch), lambda: os.read(lifeline, 1))
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    serve(Connection(int(sys.argv[1])))
