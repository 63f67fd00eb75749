import json
from pathlib import Path

import jsonschema
import pytest

from difftest.errors import InputError
from difftest.records.files import read_records
from difftest.records.validation import json_schema

ROOT = Path(__file__).parents[2]
RELEASED = (ROOT / "tests/released/v1/records.jsonl").read_text(encoding="utf-8").splitlines()


def test_the_published_schema_is_current_and_takes_released_records():
    published = (ROOT / "docs/record.schema.json").read_text(encoding="utf-8")
    assert published == json_schema(), "run: python -m difftest.records.validation > docs/record.schema.json"
    for line in RELEASED:
        jsonschema.validate(json.loads(line), json.loads(published))


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ('"cycles":10688', '"cycles":"fast"', "legs.tuned.cycles"),
        ('"verdict":"parity"', '"verdict":"fine"', "verdict"),
        ('"status":"ahead"', '"status":null', r"axes\.\w+\.status"),
        ('"target":', '"aim":', "target"),
    ],
)
def test_a_damaged_record_is_named_by_line_and_key(tmp_path, old, new, key):
    [line] = [line for line in RELEASED if '"case":"conv_rgb"' in line]
    (tmp_path / "records.jsonl").write_text(f"{line}\n{line.replace(old, new)}\n")
    with pytest.raises(InputError, match=f"line 2: the record has no (valid )?'{key}'"):
        read_records(tmp_path)
