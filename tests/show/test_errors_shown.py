"""An approximate figure is printed to the digits that its stated error supports."""

import csv
import io
import math
import re

from support import answer, printed, sample


def decimals_in(text):
    return max(len(digits) for digits in re.findall(r"\d\.(\d+)", text + " 0.0"))


def test_a_sweep_is_rounded_to_its_error_and_states_it_in_csv():
    error = answer("sensitivity", sample("offer"))["error"]
    text = printed("sensitivity", sample("offer"))
    assert decimals_in(text.partition("Each case")[0]) <= -math.floor(math.log10(error))
    for table in ("tornado", "switches"):
        sheet = printed("sensitivity", sample("offer"), "--table", table)
        assert {float(row["error"]) for row in csv.DictReader(io.StringIO(sheet))} == {error}
    assert "error" not in printed("sensitivity", sample("oil"), "--table", "tornado")


def test_draws_are_rounded_to_their_errors():
    options = sample("screening-programme"), "--draws", 300
    screen = answer("sensitivity", *options)["strategies"]["screen"]
    assert 100 <= screen["error"] < 1000
    text = printed("sensitivity", *options)
    row = next(line for line in text.splitlines() if line.startswith("* screen"))
    assert row.split()[2:4] == [f"{round(screen[key], -2):,.0f}" for key in ("mean", "error")]
    assert re.search(r"best in \d\d%", " ".join(text.split()))
