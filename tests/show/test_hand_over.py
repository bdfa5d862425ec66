"""Markdown, the workbook, a watched report, and results in a notebook."""

import csv
import io
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from python_calamine import CalamineWorkbook
from support import invoke, printed, refusal, sample

import bayesdec_cli as api

NAMES = ["=1+1", "a|b *c* <b>_d_</b>", "1. [x](y) `z` $w$ &amp;", "- www.a.org #"]
ODD = {
    "title": "# <i>A</i> title",
    "states": ["0012", "s"],
    "actions": NAMES,
    "prior": [0.5, 0.5],
    "loss": {name: [at, 9 - 3 * at] for at, name in enumerate(NAMES)},
}


class Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def rendered(markdown):
    return Elements(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


@pytest.mark.parametrize(
    "command", [["solve", "--explain"], ["risk-set"], ["admissible"], ["minimax"], ["sensitivity"]]
)
def test_names_stay_text_in_markdown(command):
    page = rendered(printed(command[0], ODD, *command[1:], "--format", "markdown"))
    plain = {"h1", "h2", "p", "strong", "ul", "li", "pre", "code"}
    assert page.tags <= plain | {"table", "thead", "tbody", "tr", "th", "td"}
    assert ODD["title"] in page.texts
    assert NAMES[3] in "".join(page.texts)


def test_a_markdown_table_has_every_option_in_a_cell():
    assert {*NAMES} <= {*rendered(printed("solve", ODD, "--format", "markdown")).texts}


def sheets(content):
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    return {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
        for name in book.sheet_names
    }


def test_the_workbook_has_each_table_with_its_numbers_in_full():
    found = sheets(api.workbook(sample("oil-uncertain"), draws=300))
    result = api.solve(sample("oil-uncertain"))
    header, *rows = found["solve options"]
    assert [dict(zip(header, row, strict=True)) for row in rows] == result.table("options")
    assert {f"solve {name}" for name in result.tables() if result.table(name)} <= found.keys()
    assert {"Summary", "inputs", "minimax mixture"} <= found.keys()
    assert any(name.startswith("draws ") for name in found)


def test_the_workbook_has_the_measures_of_the_best_policy():
    problem = ODD | {"measures": {"spread": "sd(total)"}}
    # The best action loses 3 or 0, each with probability one half.
    assert sheets(api.workbook(problem))["solve measures"][1][:2] == ["spread", 1.5]


def test_names_stay_text_in_a_workbook():
    content = api.workbook(ODD)
    assert [row[0] for row in sheets(content)["solve options"][1:]] == NAMES
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        parts = b"".join(map(book.read, book.namelist()))
    assert b"<f>" not in parts
    assert b'TargetMode="External"' not in parts
    assert content == api.workbook(ODD)


def test_only_a_workbook_that_nobody_has_saved_since_is_replaced(tmp_path):
    out, saved = tmp_path / "oil.xlsx", tmp_path / "saved.xlsx"
    for _ in range(2):
        assert invoke("report", sample("oil"), "-o", out).exit_code == 0
    with zipfile.ZipFile(out) as ours, zipfile.ZipFile(saved, "w") as theirs:
        for name in ours.namelist():
            theirs.writestr(name, ours.read(name).replace(b"By>bayesdec<", b"By>someone<"))
    assert "--force" in refusal("report", sample("oil"), "-o", saved)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_a_watched_page_follows_the_problem_and_its_data(tmp_path):
    problem, data, page = (tmp_path / name for name in ("p.yaml", "d.csv", "p.html"))
    problem.write_text(
        "prior: {p: 'beta(1, 1)'}\nlikelihood: bernoulli(p)\ndata: d.csv\nestimate: p"
    )

    def shows(text):
        deadline = time.monotonic() + 60
        while not (page.exists() and text in page.read_text()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return text in page.read_text()

    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-m", "bayesdec_cli", "report", problem, "-o", page, "--watch"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=interruptible) as watching:
        try:
            assert shows("d.csv")
            data.write_text("x\n1\n1\n")
            assert shows("Estimate p as 0.75")
            data.write_text("x\n1\n7\n")
            assert shows("must be 0 or 1")
            assert "0.75" not in page.read_text()
            shutil.copy(sample("party"), problem)
            assert shows("<table>")
            watching.send_signal(signal.SIGINT)
            assert watching.wait(60) == 130
        finally:
            watching.kill()
    assert "refresh" not in page.read_text()


def test_watching_needs_a_page_to_write():
    assert "-o with the name of a page" in refusal("report", sample("oil"), "--watch")


def test_a_result_prints_briefly_and_displays_as_html():
    result = pickle.loads(pickle.dumps(api.solve(ODD)))
    assert repr(result) == str(result)
    assert repr(result).startswith(f"<solve of a table: Choose {NAMES[3]}")
    page = Elements(result._repr_html_())
    assert "table" in page.tags
    assert not page.tags & {"b", "i", "script"}


@pytest.mark.parametrize("analysis", [api.solve, api.risk_set, api.minimax, api.sensitivity])
def test_records_are_the_rows_of_the_csv(analysis):
    result = analysis(sample("oil-uncertain"))
    for name in result.tables():
        header, *rows = csv.reader(io.StringIO(api.render(result, "csv", table=name)))
        records = result.table(name)
        assert len(records) == len(rows)
        for record, row in zip(records, rows, strict=True):
            assert len(record) == len(header)
            for cell, text in zip(record.values(), row, strict=True):
                assert type(cell) in (str, float, int, bool, type(None))
                assert type(cell) is not float or cell == float(text)


def test_plot_returns_its_figure():
    figure = api.plot(api.solve(sample("oil")), charts=["profile"])
    assert len(figure.axes) == 1
    assert figure._repr_png_().startswith(b"\x89PNG")
