"""Whole outputs, as text, JSON and CSV, are held to the copies in `snapshots/`.

After a change that is meant, renew them and read the difference before you commit it:

    RENEW_SNAPSHOTS=1 ./run pytest tests/test_snapshots.py
"""

import math
import os
import re
from functools import cache
from itertools import zip_longest
from pathlib import Path

import pytest
from support import sample

import bayesdec_cli as api
from bayesdec_cli.kinds.registry import document_of

SNAPSHOTS = Path(__file__).parent / "snapshots"
# Each kind, each analysis and each page at least once: a sample, a function and its options.
CASES = {
    "table": ("oil", api.solve, {"explain": True}),
    "table-repeated": ("repeated-test", api.solve, {"rows": 6}),
    "table-averaged": ("oil-uncertain", api.solve, {}),
    "table-risk-set": ("oil", api.risk_set, {}),
    "table-admissible": ("wildcatter", api.admissible, {}),
    "table-minimax": ("oil", api.minimax, {}),
    "table-tornado": ("oil", api.sensitivity, {}),
    "table-map": ("oil-uncertain", api.sensitivity, {"vary": ["fee", "p_oil"], "points": 4}),
    "table-robust": ("oil", api.robust, {}),
    "tree": ("wildcatter-tree", api.solve, {}),
    "tree-cohorts": ("hiv", api.solve, {}),
    "tree-sweep": ("migraine", api.sensitivity, {}),
    "tree-draws": ("screening-programme", api.sensitivity, {"draws": 200}),
    "diagram": ("wildcatter-diagram", api.solve, {}),
    "diagram-limited": ("pig-breeding-limited", api.solve, {}),
    "diagram-continuous": ("launch", api.solve, {}),
    "parametric": ("lifetimes", api.solve, {}),
    "parametric-test": ("lindley", api.solve, {}),
    "parametric-fixed-sample": ("lot", api.solve, {"rows": 6}),
    "parametric-sequential": ("coin", api.solve, {"rows": 12}),
    "parametric-risk-set": ("binomial-minimax", api.risk_set, {}),
    "parametric-minimax": ("lot", api.minimax, {}),
    "comparison": ("proschan", api.solve, {}),
    "regression": ("hald", api.solve, {"rows": 6}),
    "groups": ("eight-schools", api.solve, {}),
    "series": ("kurit", api.solve, {}),
}
# A longer list in JSON, or table in CSV, is held by its start and its length; so is a mapping
# with more keys than a record has.
ITEMS_KEPT, LONGEST_RECORD = 4, 16
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?![\d])(?:\.\d+)?(?:e[-+]?\d+)?)")
# Other versions of numpy and scipy round differently, and stop their searches at other points.
RELATIVE, ABSOLUTE = 1e-5, 1e-8

every_case = pytest.mark.parametrize("case", CASES)


@cache
def result_of(case):
    name, analysis, options = CASES[case]
    return analysis(sample(name), **options)


def json_lines(value, path=""):
    """A line for each path, so that a difference names its key."""
    if isinstance(value, list) and len(value) > ITEMS_KEPT:
        yield f"{path} has {len(value)} items"
        value = value[:ITEMS_KEPT]
    if isinstance(value, dict) and path and len(value) > LONGEST_RECORD:
        yield f"{path} has {len(value)} items"
        value = dict(list(value.items())[:ITEMS_KEPT])
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from json_lines(item, f"{path}.{key}")
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for at, item in enumerate(value):
            yield from json_lines(item, f"{path}.{at}")
    else:
        yield f"{path} = {value!r}"


def snapshot(result):
    lines = [*api.render(result).splitlines(), "==== JSON", *json_lines(api.as_dict(result))]
    for table in document_of(result).sheets():
        header, *rows = api.render(result, "csv", table=table).splitlines()
        lines += [f"==== CSV {table}, {len(rows)} rows", header, *rows[:ITEMS_KEPT]]
    return lines


def same(line, other):
    """Equal but for rounding noise, which may also move the padding of a table."""
    if line == other:
        return True
    parts, others = NUMBER.split(line), NUMBER.split(other)
    words, other_words = ([part.strip() for part in each[::2]] for each in (parts, others))
    if words != other_words or parts[1::2] == others[1::2]:
        return False
    numbers = ([float(n.replace(",", "")) for n in each[1::2]] for each in (parts, others))
    pairs = zip(*numbers, strict=True)
    return all(math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE) for a, b in pairs)


@every_case
def test_the_output_is_that_of_the_snapshot(case):
    path, lines = SNAPSHOTS / f"{case}.txt", snapshot(result_of(case))
    kept = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    changed = [pair for pair in zip_longest(kept, lines, fillvalue="<none>") if not same(*pair)]
    if changed and os.environ.get("RENEW_SNAPSHOTS"):
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    elif changed:
        pytest.fail("\n".join(f"- {old}\n+ {new}" for old, new in changed[:10]), pytrace=False)


@pytest.mark.parametrize(
    ("line", "other", "expected"),
    [
        ("value 1,234.5000001", "value 1,234.5", True),
        ("  error  1e-17", "  error      0", True),
        ("value 1,234.5", "value 1,234.6", False),
        ("value 3", "value -3", False),
        ("drill 3", "sell 3", False),
        ("drill  3", "drill 3", False),
    ],
)
def test_only_rounding_noise_is_overlooked(line, other, expected):
    assert same(line, other) is expected


@cache
def first_case_of_each_chart():
    found = {}
    for case in CASES:
        result = result_of(case)
        for chart in document_of(result).charts():
            found.setdefault((type(result), re.split(r"[.]|-\d", chart.name)[0]), (case, chart))
    return found.values()


def test_every_chart_is_drawn_with_its_title(tmp_path):
    for case, chart in first_case_of_each_chart():
        api.plot(result_of(case), tmp_path / "chart.svg", charts=[chart.name])
        picture = (tmp_path / "chart.svg").read_text(encoding="utf-8")
        assert chart.title[:30] in picture, (case, chart.name)
        assert picture.count("<path") > 3, (case, chart.name)
