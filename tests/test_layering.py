"""Imports run one way."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import only from those before it.
ORDER = """
    errors garbage stage record samples score target cache record_files
    graph twin execute flows quantise passes tune models intake legs workers verdict gaps report harness
    fuzz nightly dashboard api script pytest_plugin cli __main__ __init__
"""
LAYERS = ORDER.split()
FILES = sorted([*(ROOT / "difftest").rglob("*.py"), *(ROOT / "models").rglob("*.py")])


def layer_of(file):
    top, *rest = file.relative_to(ROOT).parts
    return top if top == "models" else rest[0].removesuffix(".py")


@pytest.mark.parametrize("layer", sorted({layer_of(file) for file in FILES}))
def test_a_layer_imports_only_from_those_below_it(layer):
    text = "\n".join(file.read_text(encoding="utf-8") for file in FILES if layer_of(file) == layer)
    imported = set(re.findall(r"^\s*(?:from|import) difftest\.(\w+)", text, re.MULTILINE))
    for names in re.findall(r"^\s*from difftest import (.+)", text, re.MULTILINE):
        imported |= set(names.split(", "))
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])
