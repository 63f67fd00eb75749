"""Modules' docstrings, read from the source, since importing some of them loads PyTorch."""

import ast
from collections.abc import Iterable
from importlib import resources


def docstrings(package: str, modules: Iterable[str]) -> dict[str, str]:
    files = {name: resources.files(package) / f"{name}.py" for name in modules}
    return {name: ast.get_docstring(ast.parse(file.read_bytes())) or "" for name, file in files.items()}
