"""Data as people write them, and CSV as spreadsheets save it."""

import numpy as np
import pytest
from support import answer, refusal, run

from bayesdec_cli.formats.tables.columns import read_table

COIN = "prior: {p: 'beta(1, 1)'}\nlikelihood: bernoulli(p)\n"
MEAN = "prior: {mu: flat}\nlikelihood: normal(mu, 1)\n"
LOTS = "lot,result\nL17,fail\nL18,Fail\nl18,pass\nL18,\nL18,PASS\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, problem=MEAN, **keys):
        csv = tmp_path / "data.csv"
        csv.write_bytes(content if isinstance(content, bytes) else content.encode())
        more = "".join(f", {key}: {value}" for key, value in keys.items())
        (tmp_path / "problem.yaml").write_text(f"{problem}data: {{file: data.csv{more}}}\n")
        return tmp_path / "problem.yaml"

    return save


@pytest.mark.filterwarnings("ignore::bayesdec_cli.core.errors.Note")
@pytest.mark.parametrize(
    "content",
    [
        "name,x\na,1234.5\nb,-0.25\n",
        "name;x\r\na;1234,5\r\nb;-0,25\r\n",
        "name;x\na;1.234,5\nb;−0,25\n",
        "name\tx\na\t1 234,5\nb\t-25%\n",
        'name,x\n"Smith, J ""Jo""\nsenior","1,234.50"\nb,(0.25)\n',
        '"","name","x"\n"1","a",1234.5\n"2","b",-0.25\n',
        "sep=|\nname|x\na|$1234.5\nb|-.25\n",
        "Sales, by shop;;\n;;\nName;X;\na;1234,5;\n;;\nb;-0,25;\n",
        "Exported,2024\n\nname,x\na,1234.5\nname,x\nb,-0.25\nTotal,1234.25\n\nSource: the till\n",
        "x\n1234,5\n-0,25\n",
        "Sales\n\nx\n1234.5\n-0.25\n\n",
        "name,x\na,1234.5\nb,-0.25\n".encode("utf-16"),
        "name,x\ra,1234.5\rb,-0.25".encode("utf-8-sig"),
    ],
)
def test_every_dialect_gives_the_same_numbers(saved, content):
    table = read_table(saved(content).with_name("data.csv"))
    assert table.numbers("x")[0].cells.tolist() == [1234.5, -0.25]


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "#N/A", "null", "-"])
def test_an_empty_cell_is_left_out_and_said_to_be(saved, gap):
    problem = saved(f"id,x\na,2\nb,{gap}\nc,4\n")
    assert answer("solve", problem)["posterior"]["mu"]["mean"] == pytest.approx(3)
    assert "data.csv:3:3: note: left out row 2 of the data" in run("solve", problem).stderr


def test_an_empty_line_of_a_lone_column_is_a_gap(saved):
    cells = read_table(saved("x\n1\n\n3\n").with_name("data.csv")).chosen().cells
    np.testing.assert_equal(cells, [1, np.nan, 3])


def test_a_file_without_a_header_keeps_its_first_row(saved):
    assert answer("solve", saved("1\n2\n6\n"))["posterior"]["mu"]["mean"] == pytest.approx(3)
    numbered = saved("a,5,1\nb,3,2\nc,4,6\n", column=3)
    assert answer("solve", numbered)["posterior"]["mu"]["mean"] == pytest.approx(3)
    words = saved("pass\nfail\npass\n", COIN, success="pass")
    assert answer("solve", words)["posterior"]["p"]["mean"] == pytest.approx(3 / 5)


def test_success_and_where_ignore_letter_case(saved):
    problem = saved(LOTS, COIN, column="Result", success="fail", where="{lot: L18}")
    assert answer("solve", problem)["posterior"]["p"]["mean"] == pytest.approx(2 / 5)


def test_the_option_supplies_data_that_the_problem_lacks(saved):
    csv = saved("x\n1\n5\n").with_name("data.csv")
    for own in ("", "data: [100]\n", "data: {file: absent.csv}\n"):
        assert answer("solve", MEAN + own, "--data", csv)["posterior"]["mu"]["mean"] == 3


@pytest.mark.parametrize(("mark", "mean"), [("point", 1.5), ("comma", 1500)])
def test_an_open_decimal_mark_must_be_given(saved, mark, mean):
    content = "id;x\na;1.250\nb;1.750\n"
    assert "data.csv:2:3: error: x: '1.250' could be 1.25 or 1250" in refusal(
        "solve", saved(content)
    )
    found = answer("solve", saved(content, decimal=mark))
    assert found["posterior"]["mu"]["mean"] == pytest.approx(mean)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("id,x\na,1\nb,lots\nc,2\n", {}, "data.csv:3:3: error: x: 'lots' is not a number"),
        ("x\n#DIV/0!\n1\n2\n", {}, "data.csv:2:1: error: x: '#DIV/0!' is not a number"),
        ("x\n1\ninf\n", {}, "data.csv:3:1: error: x: 'inf' is not a number"),
        ("x\n1\n1e400\n", {}, "data.csv:3:1: error: x: '1e400' is not a number"),
        ("id,x\na,1\nb,2,5\nc,3\n", {}, "data.csv:3:1: error: this row has 3 cells"),
        ('id,x\na,1\n"b,2\n', {}, "data.csv:3:1: error: a quoted cell does not end"),
        ("x,y\n1,2\n", {}, "which column holds the observations?"),
        ("x,X\n1,2\n", {"column": "x"}, "two columns are named 'x'"),
        ("x\n", {}, "the file has a header and no data"),
        ("\n", {}, "the file has no data"),
        (b"x\n1\n\x81\n", {}, "the file is neither Unicode nor cp1252 text"),
        ("x\n1\n#####\n3\n", {}, "a column is too narrow"),
        (LOTS, {"column": "reslt"}, "did you mean 'result'?"),
        (LOTS, {"column": "result", "success": "bad"}, "no row has 'bad' as its result"),
        (LOTS, {"success": "fail", "where": "{lot: L9}"}, "its values are L17 and L18"),
    ],
)
def test_a_faulty_file_is_refused_at_its_place(saved, content, keys, message):
    assert message in refusal("solve", saved(content, **keys))


@pytest.mark.parametrize(
    "data",
    ["[2, a, NA]", "{x: [2, a]}", "[{x: 2}, {x: a}]", "{n: 2, sum: 2 + a}", "{n: 2, mean: 5}"],
)
def test_written_forms_agree(data):
    found = answer("solve", f"{MEAN}parameters: {{a: 0}}\ndata: {data}\n", "--set", "a=8")
    assert found["posterior"]["mu"]["mean"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("{x: [1, 2], y: [1]}", "3:22: error: 'y' has 1 values, and 'x' has 2"),
        ("{n: 3}", "a summary is {n, sum}"),
        ("{n: 2.5, sum: 1}", "n must be a whole number"),
        ("[[1, 2]]", "expected one value, found a list"),
        ("{column: x}", "the data lack 'file'"),
    ],
)
def test_faulty_written_data_are_refused(data, message):
    assert message in refusal("solve", f"{MEAN}data: {data}\n")


@pytest.mark.filterwarnings("ignore::bayesdec_cli.core.errors.Note")
@pytest.mark.parametrize("filler", ["", "\n", "lot,x\n", ",\n"])
def test_a_file_of_many_blocks_keeps_its_rows_and_their_lines(saved, filler):
    rows = [f"L{at % 3},{at}\n" for at in range(40_000)]
    content = "".join(["Title\n\nlot,x\n", *rows[:30_000], filler, *rows[30_000:], "Total,0\n"])
    table = read_table(saved(content).with_name("data.csv"))
    assert table.labels("lot").codes.tolist() == [at % 3 for at in range(40_000)]
    table.rows = table.rows[1::3]
    [column] = table.numbers("x")
    assert column.cells.tolist() == list(range(1, 40_000, 3))
    assert column.place(-1).line == 3 + 39_998 + bool(filler)


@pytest.mark.parametrize("odd", [".5", "+0.5", "50%", "00.5", " 0.5 "])
def test_an_oddly_written_number_changes_only_its_own_cell(saved, odd):
    values = np.random.default_rng(0).normal(size=(20_000, 2)) * 1e-5
    rows = [f"{a!r},w,{b!r}" for a, b in values.tolist()]
    rows[15_000], values[15_000] = f"{odd},w,NA", [0.5, np.nan]
    table = read_table(saved("\n".join(["a,word,b", *rows])).with_name("data.csv"))
    np.testing.assert_equal([column.cells for column in table.numbers("b", "a")], values.T[::-1])


def test_a_late_cell_shows_the_decimal_mark_of_those_before_it(saved):
    content = "id\tx\n" + "a\t1.250\n" * 30_000 + "b\t1.250,0\n"
    assert answer("solve", saved(content))["posterior"]["mu"]["mean"] == pytest.approx(1250)


@pytest.mark.parametrize("kinds", [1, 3, 40, 5_000])
def test_names_are_told_apart_however_many_there_are(saved, kinds):
    drawn = np.random.default_rng(kinds).integers(kinds, size=30_000).tolist()
    names = ["é" * (at % 11) + f"n{at}" for at in drawn]
    path = saved("\n".join(["x,name", *(f"1,{name}" for name in names)])).with_name("data.csv")
    column = read_table(path, wanted=["x"]).labels("name")
    assert column.levels == tuple(dict.fromkeys(names))
    assert [column.levels[code] for code in column.codes] == names


def test_success_is_judged_by_the_whole_column(saved):
    clean = saved(f"{LOTS}L19,pass\nL19,redo\n", COIN, success="fail", where="{lot: L19}")
    assert answer("solve", clean)["posterior"]["p"]["mean"] == pytest.approx(1 / 4)
    truths = saved("ok\nTRUE\nTRUE\n", COIN, success="yes")
    assert answer("solve", truths)["posterior"]["p"]["mean"] == pytest.approx(3 / 4)
    assert "no row has 'pass'" in refusal(
        "solve", saved("x\npassed\npassed\n", COIN, success="pass")
    )


def test_a_last_row_with_a_value_of_the_table_is_no_remark(saved):
    problem = saved("result,why\nfail,dent\npass,\n\npass,\n", COIN, success="fail")
    assert answer("solve", problem)["posterior"]["p"]["mean"] == pytest.approx(2 / 5)


def test_quoted_gaps_at_the_ends_of_a_lone_column_are_kept(saved):
    cells = read_table(saved('x\n""\n1\n""\n').with_name("data.csv")).chosen().cells
    np.testing.assert_equal(cells, [np.nan, 1, np.nan])


def test_a_stray_full_stop_does_not_make_another_group(saved):
    problem = saved("g,y\nnorth,1\nsouth,2\nNorth.,3\n", "groups: {value: y, by: g}\n")
    assert "data.csv:4:1: error: g has both 'North.' and 'north'" in refusal("solve", problem)


def test_an_empty_column_is_named(saved):
    assert "the column x is empty" in refusal("solve", saved("id,x\na,\nb,\n", column="x"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["é", "Maß", "€", "°C", "£5", "l’été", "São Paulo", "Ærø", "m²"])
def test_a_short_western_file_keeps_its_letters(saved, name, encoding):
    path = saved(f"id;{name}\r\n{name};1,5\r\n".encode(encoding)).with_name("data.csv")
    table = read_table(path, wanted=["id"])
    assert (table.names.all, table.labels("id").levels) == (("id", name), (name,))


def test_another_encoding_is_read_once_it_is_named(saved):
    content = "Město;Měření\nč;1,5\nř;2,5\n".encode("cp1250")
    found = answer("solve", saved(content, column="Měření", encoding="cp1250"))
    assert found["posterior"]["mu"]["mean"] == pytest.approx(2)
    for wrong in ("ascii", "klingon"):
        assert "is not in that encoding" in refusal("solve", saved(content, encoding=wrong))


def test_the_n_of_an_outcome_may_be_an_exposure():
    problem = "prior: {r: 'gamma(1, 0.5)'}\nlikelihood: poisson(r * n)\ndata: {n: 12.5, x: 7}\n"
    assert answer("solve", problem)["posterior"]["r"]["mean"] == pytest.approx(8 / 13)
    trials = "prior: {p: 'beta(1, 1)'}\nlikelihood: binomial(n, p)\ndata: {n: 12.5, x: 7}\n"
    assert "whole number" in refusal("solve", trials)


@pytest.mark.parametrize("longest", ["zürich1", "zürich12"])
def test_names_keep_their_order_whether_short_or_long(saved, longest):
    names = [longest, "b", "", "zürich", "b", "a", longest]
    content = "x,name\n" + "".join(f"1,{name}\n" for name in names)
    column = read_table(saved(content).with_name("data.csv"), wanted=["x"]).labels("name")
    assert column.levels == (longest, "b", "zürich", "a")
    assert column.codes.tolist() == [0, 1, -1, 2, 1, 3, 0]


@pytest.mark.parametrize(
    ("rows", "mean"),
    [
        ("a;1,5 b;2 Subtotal;3,5 c;4,5 Subtotal;4,5 Total;8", 8 / 3),
        ("a;1 b;2 Total;3 c;6 Total;6 Total;9", 3),
        ("a;1 b;2 a/b-total;3 c;6", 3),
        ("partial;1 partial;2 total;3 partial;4 total;5", 3),
        ("total;1 total;2 total;6", 3),
    ],
)
def test_subtotals_are_left_out_but_a_value_named_total_is_not(saved, rows, mean):
    problem = saved("\n".join(["kind;x", *rows.split()]))
    assert answer("solve", problem)["posterior"]["mu"]["mean"] == pytest.approx(mean)
    assert ("note: left out as a summary" in run("solve", problem).stderr) == rows.startswith("a")


@pytest.mark.parametrize("gap", ["1", ""])
@pytest.mark.parametrize(
    "cell", ["007", "5.", "-0", "1E5", "1e-400", "4.9e-324", *(str(2**n + 1) for n in (53, 64, 99))]
)
def test_a_cell_is_the_number_that_python_reads(saved, cell, gap):
    table = read_table(saved(f"a,b\n2,3\n{cell},{gap}\n").with_name("data.csv"))
    assert table.numbers("a", "b")[0].cells.tolist() == [2, float(cell)]
