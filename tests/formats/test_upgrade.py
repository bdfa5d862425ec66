"""Files written for version 0.1 open, as they are or through `convert`."""

from pathlib import Path

import pytest
from support import answer, printed, refusal, run

import bayesdec_cli as api

RELEASED = Path(__file__).parent / "released"


@pytest.mark.filterwarnings("ignore::bayesdec_cli.core.errors.Note")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_released_sample_opens_unchanged(path):
    assert api.convert(path) == path.read_text(encoding="utf-8")


HEAD = "# Whom to treat\nstates: [well, ill]  # two\nactions: [wait, treat]\nprior: [0.7, 0.3]\n"
LOSS = "# in days\nloss:\n  - [0, 1]  # é\n  - [10, 0]\n"
FLOW = "{states: [wéll, ill], actions: [wait, treat], prior: [0.7, 0.3], loss: [[0, 1], [10, 0]]"
JSON = '{"states": ["a", "b"], "actions": ["wait", "treat"], "prior": [0.7, 0.3],\n "loss": '


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (HEAD + LOSS, HEAD + "rows: actions\n" + LOSS),
        (HEAD + "loss: !!seq [[0, ! 1], [10, 0]]", HEAD + "rows: actions\nloss: [[0, 1], [10, 0]]"),
        (FLOW + "} # all\n", FLOW + ", rows: actions} # all\n"),
        (FLOW + ", # more\n}", FLOW + ", rows: actions # more\n}"),
        (JSON + "[[0, 1], [10, 0]]}", JSON + '[[0, 1], [10, 0]], "rows": "actions"}'),
    ],
)
def test_convert_adds_rows_and_changes_nothing_else(old, new, newline, tmp_path):
    path = tmp_path / "old.yaml"
    path.write_bytes(old.replace("\n", newline).encode())
    assert "'bayesdec convert'" in refusal("solve", path)
    converted = run("convert", path)
    assert converted.stdout_bytes.decode() == new.replace("\n", newline)
    assert "added 'rows: actions'" in converted.stderr
    assert answer("solve", new)["options"] == pytest.approx({"wait": 0.3, "treat": 7})
    assert printed("convert", new) == new


def test_a_fault_that_no_key_settles_is_still_refused():
    assert "unknown key 'titel'" in refusal("convert", f"titel: x\n{HEAD}{LOSS}")
