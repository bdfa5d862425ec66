"""Workbooks give what the same table gives as CSV, or name the sheet and the cell."""

import subprocess
import sys
from zipfile import ZipFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer, invoke, refusal, sample
from workbooks import Formula, Merged, save

from bayesdec_cli.formats.tables.columns import read_table

MEAN = 'prior: {m: flat}\nlikelihood: "normal(m, 1)"\nestimate: m\n'


@pytest.fixture(params=["xlsx", "ods"])
def saved(request, tmp_path):
    """A problem, in which BOOK stands for a workbook with these sheets."""

    def make(text, **sheets):
        book = save(tmp_path / f"book.{request.param}", sheets)
        (tmp_path / "problem.yaml").write_text(text.replace("BOOK", book.name))
        return tmp_path / "problem.yaml"

    return make


def column(*cells):
    return [["lot", "x"], *(["a", cell] for cell in cells)]


@pytest.mark.parametrize(
    "rows",
    [
        column(1, 2.5, 5.5),
        [["Weights, March"], [], *column(1, 2.5, 5.5), [], ["Source: the lab"]],
        [[], [], *([None, None, *row] for row in column(1, 2.5, 5.5))],
        [*column(1), [], *column(2.5, 5.5)[1:], ["Total", Formula()]],
        column(Formula(1), "2,5", " 5.5 "),
        column(True, "250%", "$5.50", Formula(""), "NA"),
        [["lot", "x", "note"], ["a", 1, Formula("#REF!")], ["b", 2.5, 'a "b",\nc\\'], ["c", 5.5]],
        [[Merged("lot", 2), "Weight"], [None, "x"], *column(1, 2.5, 5.5)[1:]],
    ],
)
def test_a_sheet_as_people_save_it_gives_the_clean_result(saved, rows):
    problem = saved(
        MEAN + "data: {file: BOOK#my data, column: x}", Other=[[9]], **{"My data": rows}
    )
    assert answer("solve", problem)["estimate"] == pytest.approx(3)


def test_a_merged_cell_belongs_to_each_of_its_rows(saved):
    rows = [["lot", "x"], [Merged("a", 2), 1], [None, 3], [Merged("b", 2), 10], [None, 20]]
    problem = saved(MEAN + "data: {file: BOOK, where: {lot: b}}", S=rows)
    assert answer("solve", problem)["estimate"] == pytest.approx(15)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (Formula(), "the cell's formula has no saved value"),
        (Formula("#DIV/0!"), "the cell holds the error #DIV/0!"),
        (Formula("#N/A"), "the cell holds the error #N/A"),
        ("ten", "'ten' is not a number"),
        ("1.234", "'1.234' could be 1.234 or 1234"),
        ("1,234", "'1,234' could be 1.234 or 1234"),
    ],
)
def test_a_faulty_cell_is_named(saved, cell, message):
    problem = saved(MEAN + "data: BOOK#Lots", Lots=[["Title"], [], *column(1, cell, 3)])
    assert f"#Lots:B5: error: x: {message}" in refusal("solve", problem)


def test_a_column_of_formulas_without_values_is_not_passed_over(saved):
    rows = [["x", "y"], *([at, Formula()] for at in (1, 2, 4, 7))]
    assert "which column" in refusal("solve", saved(MEAN + "data: BOOK", S=rows))
    problem = saved("data: BOOK\nregression: {response: x}", S=rows)
    assert "#S:B2: error: y: the cell's formula has no saved" in refusal("solve", problem)


def test_the_zeros_of_a_program_that_cannot_calculate_are_no_values(tmp_path):
    (problem := tmp_path / "problem.yaml").write_text(MEAN + "data: book.xlsx")
    sheets = {"S": column(6, Formula(0), Formula(0))}
    save(tmp_path / "book.xlsx", sheets, pending=True)
    assert "#S:B3: error: x: the cell's formula has no saved" in refusal("solve", problem)
    save(tmp_path / "book.xlsx", sheets)
    assert answer("solve", problem)["estimate"] == pytest.approx(2)


def test_a_decimal_comma_applies_only_to_numbers_stored_as_text(saved):
    problem = saved(MEAN + "data: {file: BOOK, decimal: comma}", S=column(1.234, "1,234", "1.234"))
    assert answer("solve", problem)["estimate"] == pytest.approx((2 * 1.234 + 1234) / 3)
    problem = saved(MEAN + "data: BOOK", S=column(1.234, "0,766", "1.234"))
    assert answer("solve", problem)["estimate"] == pytest.approx(412)


def test_sheets_are_found_by_name_and_the_first_is_said_to_be_read(saved):
    sheets = {"Old": column(1), "New": column(2)}
    assert "did you mean 'New'?" in refusal("solve", saved(MEAN + "data: BOOK#Neu", **sheets))
    found = answer("solve", problem := saved(MEAN + "data: BOOK", **sheets))
    assert found["estimate"] == pytest.approx(1)
    assert "the first sheet, Old, is read" in found["data_remarks"][0]
    [book] = problem.parent.glob("book.*")
    assert answer("solve", problem, "--data", f"{book}#New")["estimate"] == pytest.approx(2)


def test_a_damaged_workbook_is_refused(saved):
    [book] = (problem := saved(MEAN + "data: BOOK", S=column(1))).parent.glob("book.*")
    for content in (book.read_bytes()[:-40], b"x\n1\n", b""):
        book.write_bytes(content)
        assert "is damaged, or is not a workbook" in refusal("solve", problem)


def test_cells_that_an_ods_file_repeats_count_towards_the_limit(tmp_path):
    repeated = ' table:number-columns-repeated="16000"'
    for content, refused in (("", False), (' office:value-type="float" office:value="1"', True)):
        far = f'<table:table-row table:number-rows-repeated="9000"><table:table-cell{repeated}'
        ending = f"{far}{content}/></table:table-row></table:table>"
        with ZipFile(save(tmp_path / "sound.ods", {"S": column(1)})) as sound:
            parts = {name: sound.read(name).decode() for name in sound.namelist()}
        with ZipFile(tmp_path / "book.ods", "w") as book:
            for name, text in parts.items():
                book.writestr(name, text.replace("</table:table>", ending))
        (problem := tmp_path / "problem.yaml").write_text(MEAN + "data: book.ods")
        assert ("too many cells from A1" in invoke("solve", problem).stderr) == refused


def test_a_workbook_is_guarded_as_any_other_file_is(tmp_path):
    (tmp_path / ".hidden").mkdir()
    save(tmp_path / ".hidden" / "book.xlsx", {"S": column(1)})
    problem = tmp_path / "problem.yaml"
    problem.write_text("states: .hidden/book.xlsx#S\nactions: [a]\nloss: {a: x}")
    assert "is not read" in refusal("solve", problem)
    book = save(tmp_path / "book.xlsx", {"S": column(1)})
    (link := tmp_path / "out.html").symlink_to(book)
    before = book.read_bytes()
    for data, options in (("data: book.xlsx#S", []), ("", ["--data", f"{book}#S"])):
        problem.write_text(MEAN + data)
        assert invoke("report", problem, "-o", link, *options).exit_code == 2
    assert book.read_bytes() == before


def test_a_problem_without_files_does_not_load_their_reader():
    command = [sys.executable, "-X", "importtime", "-m", "bayesdec_cli", "solve", sample("oil")]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "calamine" not in imported
    assert "formats.tables" not in imported


WORDS = st.text(st.sampled_from('ab0.,[]"\\é'), max_size=5).map("w{}w".format)


@settings(max_examples=30)
@given(st.lists(st.tuples(WORDS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1))
def test_every_cell_comes_back_as_it_was_saved(tmp_path_factory, rows):
    book = save(tmp_path_factory.mktemp("book") / "book.xlsx", {"S": [["name", "x"], *rows]})
    table = read_table(book, wanted=["x"], summaries=False)
    assert list(zip(table.texts("name"), table.numbers("x")[0].cells, strict=True)) == rows
