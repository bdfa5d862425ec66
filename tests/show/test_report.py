import csv
import io
import shutil
from xml.etree import ElementTree

import pytest
from support import printed, sample

from bayesdec_cli.cli import console
from bayesdec_cli.core.progress import track

NAMES = ["<script>alert(1)</script>", "[red]", "$x$", 'a"b', "=1+1", "_hidden"]
AWKWARD = {
    "title": NAMES[0],
    "parameters": {"p": {"value": 0.6, "range": [0.1, 0.9], "distribution": "beta(6, 4)"}},
    "states": NAMES[:2],
    "actions": NAMES[2:],
    "prior": ["p", "rest"],
    "loss": [[0, 9], [9, 0], [3, 4], [4, 3]],
}


def svg_text(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


@pytest.mark.parametrize("command", ["solve", "risk-set", "admissible"])
def test_names_appear_as_typed_in_text_plots_and_csv(command, tmp_path):
    text = printed(command, AWKWARD, "--plot", tmp_path / "plot.svg")
    assert all(name in text for name in [NAMES[0], *NAMES[2:]])
    # Plots of rules have the states on their axes; a tree has the actions on its branches.
    drawn = NAMES[2:] if command == "solve" else NAMES[:2]
    assert all(name in svg_text(tmp_path / "plot.svg") for name in drawn)
    rows = csv.reader(io.StringIO(printed(command, AWKWARD, "--format", "csv")))
    assert not [cell for row in rows for cell in row if cell.startswith("=")]


def test_rich_markup_is_text():
    assert "[red]" in printed("solve", AWKWARD, "--explain")


def test_csv_keeps_text_and_numbers_apart():
    rows = csv.reader(io.StringIO(printed("solve", AWKWARD, "--table", "options")))
    assert [row[0] for row in rows] == ["option", "$x$", 'a"b', "'=1+1", "_hidden"]


def test_control_characters_never_reach_the_terminal():
    text = printed("solve", AWKWARD | {"title": "\x1b[2J", "actions": ["\x1b[31m", "b", "c", "d"]})
    assert "\x1b" not in text
    assert r"\x1b[31m" in text


@pytest.mark.parametrize(("form", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_other_picture_formats(form, start, tmp_path):
    printed("solve", sample("repeated-test"), "--plot", tmp_path / f"p.{form}", "--chart=boundary")
    assert (tmp_path / f"p.{form}").read_bytes().startswith(start)


@pytest.mark.parametrize(("patience", "shown"), [(-1, True), (60, False)])
def test_progress_appears_only_after_a_while(patience, shown, monkeypatch, capsys):
    monkeypatch.setattr(console, "PATIENCE", patience)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with console.progress_bar():
        list(track(range(3), "Counting"))
    assert ("Counting" in capsys.readouterr().err) == shown


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, problem, tmp_path):
    printed("report", problem, "-o", tmp_path / "page.html")
    page = browser.new_page(offline=True)
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.goto((tmp_path / "page.html").as_uri())
    assert events == [page.url]
    return page


def test_the_page_leads_with_the_answer_folds_and_fits(browser, tmp_path):
    page = opened(browser, sample("oil-uncertain"), tmp_path)
    assert page.locator("p").first.inner_text().startswith("Run survey (cost 90); then")
    assert page.locator("figure svg").count() >= 3
    chosen = page.locator(".tree .chosen")
    assert [text.split()[1] for text in chosen.all_inner_texts()] == ["survey", "drill", "sell"]
    chosen.first.click()
    assert not chosen.last.is_visible()
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.emulate_media(media="print")
    assert page.locator("header").bounding_box()["height"] < 800


def test_the_summary_has_the_risks_and_fits_a_screen(browser, tmp_path):
    page = opened(browser, sample("wildcatter-tree"), tmp_path)
    best = page.locator("header .chosen").inner_text().split()
    assert best == ["test", "22.5", "-80", "-10", "190", "61%"]
    assert page.locator("header").bounding_box()["height"] < 700
    page.emulate_media(media="print")
    assert "The inputs" not in page.locator("header").inner_text()


def test_names_appear_as_typed_on_the_page(browser, tmp_path):
    page = opened(browser, AWKWARD, tmp_path)
    assert page.title() == NAMES[0]
    assert all(name in page.locator("main").inner_text() for name in NAMES)
    assert page.locator("script").count() == 0


def test_a_report_takes_the_draws_that_are_asked_for():
    assert "10,000 draws" in printed("report", sample("oil-uncertain"))
    assert "1,234 draws" in printed("report", sample("oil-uncertain"), "--draws", 1234)


def test_a_sure_total_gets_no_picture_of_its_risk():
    assert "Cumulative risk profiles" in printed("report", sample("oil"))
    assert "Cumulative risk profiles" not in printed("report", sample("hiv"))
