"""Rows and cells that could be read in more than one way: each is read rightly, or asked about."""

import numpy as np
import pytest
from support import answer, printed, refusal

import bayesdec_cli as api
from bayesdec_cli.formats.tables.columns import read_table

pytestmark = pytest.mark.filterwarnings("ignore::bayesdec_cli.core.errors.Note")

MEAN = "prior: {mu: flat}\nlikelihood: normal(mu, 1)\ndata: {file: d.csv, column: x}\n"
GROUPS = "data: d.csv  # by region\ngroups: {value: y, by: g}\nprior: {tau: 1, sigma: 1}\n"
FIT = "data: d.csv\nregression:\n  response: y\n"
LOOKUP = (
    "tables:\n  q: {file: d.csv, column: q}\ntree: {decision: d, options: {a: {loss: q(71)}}}\n"
)


@pytest.fixture
def saved(tmp_path):
    """Rows are parted by slashes."""

    def save(rows, problem=MEAN):
        (tmp_path / "d.csv").write_text(rows.replace("/", "\n") + "\n", encoding="utf-8")
        (tmp_path / "p.yaml").write_text(problem, encoding="utf-8")
        return tmp_path / "p.yaml"

    return save


def converted(path):
    path.write_text(printed("convert", path), encoding="utf-8")
    return path


def column(path):
    return read_table(path.with_name("d.csv"), wanted=["x"]).numbers("x")[0].cells.tolist()


@pytest.mark.parametrize(
    "rows",
    [
        "k,x/a,2/b,4/c,9/Mean,5/Std. dev.,3.61/N,3",
        "k,x/a,2/b,4/c,9/Median,4",
        "k,x/a,2/b,4/c,9/Min,2/Max,9/Source: the till,",
        "k,x/a,2/b,4/c,9//Max,9",
        "k,x/a,2/b,4/c,9//Variance,1",
        "k,x/a,2/b,4/c,9/Sample mean (kg),5",
        "k;x/a;2/b;4/c;9/Standardabweichung;3,6",
        "k,x/a,2/b,4/c,9/,15",
        "k,x/a,2/b,4/c,9/,5",
        "k,x/a,2/b,4/c,9//,15/Mean,5",
        "year,x/2001,2/2002,4/2003,9/,15",
        "x/2/4/9//15",
        "x,k/2,a/4,b/9,c/15,",
        "x,k/2,a/4,b/9,c/5,Mean/3.6,SD",
        "k,x/All regions,15/a,2/b,4/c,9",
        "k,x/Total,15/Mean,5/a,2/b,4/c,9",
        "k,x/Total,15/North total,6/a,2/b,4/South total,9/c,9",
        "k,x/a,2/b,4/North total,6/c,9/South total,9/Grand total,15",
        "## by hand/k,x/########,2/## checked, twice/##b,4/c,9",
        '"k","x"/"1","a",2/"2","b",4/"3","c",9',
    ],
)
def test_only_the_observations_are_read(saved, rows):
    assert column(saved(rows)) == [2, 4, 9]


@pytest.mark.parametrize(
    "rows",
    [
        "k,x/a,2/b,4/c,9/Max,7",
        "k,x/ND,2/NE,4/OH,9/SD,4",
        "k,x/a,2/b,4/c,9/d,15",
        "k,x/a,2/b,4/c,9/,7",
        "k,x/Max,9/a,2/b,4/c,9",
        "k,x/Total Energies,7/a,2/b,4/c,9",
        "k,x/minimum,2/median,4/average,5/maximum,9/b,1",
        "k,x,age/a,2,30/b,4,41/c,9,35/Max,7,41",
        "x/1/2/3/6",
        "k,x/a,2/b,4/c,9/Max Planck,7",
        "x,k/2,poor/4,good/9,average",
        "k,x,y/a,2,300/b,4,45/c,9/d,1,20",
        "k,x,note/a,2,late/b,4/c,9,/d,1,see 200",
    ],
)
def test_observations_that_only_resemble_a_fault_stay(saved, rows):
    assert len(column(saved(rows))) == rows.count("/")


def test_a_total_that_where_asks_for_is_data(saved):
    problem = saved("k,x/Total,15/a,6/b,9", MEAN.replace("x}", "x, where: {k: Total}}"))
    assert answer("solve", problem)["posterior"]["mu"]["mean"] == 15


@pytest.mark.parametrize(
    ("rows", "key", "kept", "other", "mean"),
    [
        ("x/2/4/9/5/20", "last_row: data", 8, "last_row: summary", 5),
        ("k,x/a,2/b,4/c,9/Max,9", "last_row: data", 6, "last_row: summary", 5),
        ("k,x/a,$2/b,-/c,$10", "dash: missing", 6, "dash: zero", 4),
        ("k,x,note/a,1,200/b,950/c,900", "short_rows: pad", 617, "short_rows: pad", 617),
        ("k,x" + "/a,none" * 5 + "/b,3" * 19, "missing: drop", 3, "missing: drop", 3),
    ],
)
def test_what_is_open_is_asked_and_convert_keeps_the_meaning(saved, rows, key, kept, other, mean):
    assert f"'bayesdec convert' adds '{key}'" in refusal("solve", saved(rows))
    path = converted(saved(rows))
    assert path.read_text() == MEAN.replace("x}", f"x, {key}}}")
    assert answer("solve", path)["posterior"]["mu"]["mean"] == pytest.approx(kept)
    settled = saved(rows, MEAN.replace("x}", f"x, {other}}}"))
    assert answer("solve", settled)["posterior"]["mu"]["mean"] == pytest.approx(mean)


@pytest.mark.parametrize(
    "rows",
    [
        "k,x,note/a,1,200,/b,950,/c,900,",
        "k,x,note/a,1,200/b,950,ok/c,900,",
        "k,x,/a,1,200/b,950,/c,900,",
        "k,x,other/a,1,200/b,2,300.50/c,900",
        "k,x,other/a,1,5/b,2/c,9",
        "k,x,n,other/a,1,200,3/b,950,2/c,900,1",
        "k,x,code,other/a,$1,200,p/b,$950,q/c,$900,r",
    ],
)
def test_a_spilt_cell_is_refused(saved, rows):
    assert "d.csv:2:3: error: '" in refusal("solve", saved(rows))


@pytest.mark.parametrize(
    ("dash", "form", "value"),
    [
        (" -   ", " {}.00 ", 0),
        (" $-   ", " ${}.00 ", 0),
        ("- €", "{} €", 0),
        ('" -   "', '" {}.00 "', 0),
        ("-", "{}", np.nan),
        (" -", " {}", np.nan),
    ],
)
def test_an_accountants_dash_is_zero(saved, dash, form, value):
    rows = f"k,x/a,{form.format(2)}/b,{dash}/c,{form.format(7)}"
    np.testing.assert_equal(column(saved(rows)), [2, value, 7])


@pytest.mark.parametrize(("gaps", "full"), [(4, 1), (5, 20)])
def test_a_few_gaps_are_left_out_and_counted(saved, gaps, full):
    problem = saved("k,x" + "/a," * gaps + "/b,3" * full + "/Total,9")
    found = answer("solve", problem)
    assert (found["rows_used"], found["left_out"]) == (full, list(range(1, gaps + 1)))
    text = " ".join(printed("solve", problem).split())
    assert f"Used {full} of {full + gaps} rows of d.csv. Left out for an empty cell" in text
    assert "'Total' on line" in text


def test_rows_that_where_excludes_and_a_series_gaps_are_not_lost(saved):
    rows = "k,x" + "/a," * 9 + "/b,3/b,4/b,2"
    assert answer("solve", saved(rows, MEAN.replace("x}", "x, where: {k: b}}")))["rows_used"] == 3
    series = "data: d.csv\nseries: {of: x, discount: 0.9}\n"
    assert answer("solve", saved(rows, series))["left_out"] == []


def test_blanks_beside_a_success_are_asked_about(saved):
    coin = (
        "prior: {p: 'beta(1, 1)'}\nlikelihood: bernoulli(p)\ndata:\n  file: d.csv\n  success: yes\n"
    )
    problem = saved("k,ok" + "/a,yes" * 3 + "/b," * 7, coin)
    assert "7 of 10 rows would be left out" in refusal("solve", problem)
    assert converted(problem).read_text() == coin.replace("  succ", "  missing: drop\n  succ")


@pytest.mark.parametrize(
    ("rows", "names", "said"),
    [
        ("g,y/NA,1/EU,2/AS,3", ["NA", "EU", "AS"], True),
        ('"g","y"/NA,1/"EU",2/"AS",3', ["EU", "AS"], False),
        ('"g","y"/NA,1/"NA",5/"EU",2', ["NA", "EU"], True),
        ('g,y/NA,1/"EU, west",2/AS,3', ["NA", "EU, west", "AS"], True),
        ("g,y/Nan,1/Bo,2/NaN,3", ["Nan", "Bo"], True),
        ("g,y/NA,1/10,2/20,3", ["10", "20"], False),
    ],
)
def test_na_is_a_name_unless_r_wrote_it_bare(saved, rows, names, said):
    found = answer("solve", saved(rows, GROUPS))
    assert sorted(group["name"] for group in found["groups"]) == sorted(names)
    assert bool(found["data_remarks"]) == said


def test_a_file_that_needs_na_to_be_missing_is_converted(saved):
    problem = "data: d.csv  # kept\ngroups: {name: g, estimate: y, se: 1}\nprior: {tau: 1}\n"
    path = saved("g,y/NA,1/NA,2/a,3/b,4", problem)
    assert "'bayesdec convert' adds 'na'" in refusal("solve", path)
    assert converted(path).read_text() == problem.replace("d.csv", "{file: d.csv, na: missing}")
    assert answer("solve", path)["left_out"] == [1, 2]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{g: [NA, a, NA, b], y: [1, 2, 3, 4]}", "{g: [~, a, ~, b], y: [1, 2, 3, 4]}"),
        ("{g: [&x NA, a, *x, b], y: [1, 2, 3, 4]}", "{g: [&x ~, a, *x, b], y: [1, 2, 3, 4]}"),
        (
            '{g: ["NA", "a", "NA", "b"], y: [1, 2, 3, 4]}',
            '{g: ["~", "a", "~", "b"], y: [1, 2, 3, 4]}',
        ),
        ("\n  g:\n  - NA\n  - a\n  - Nan\n  - b\n  - NA\n  y: [1, 2, 3, 4, 5]", None),
    ],
)
def test_written_data_that_need_na_to_be_missing_are_converted(saved, old, new):
    rest = "  # kept\ngroups: {name: g, estimate: y, se: 1}\nprior: {tau: 1}\n"
    path = saved("", f"data: {old}{rest}")
    assert "'bayesdec convert' writes ~" in refusal("solve", path)
    new = new or old.replace("NA", "~").replace("Nan", "~")
    assert converted(path).read_text() == f"data: {new}{rest}"
    assert [group["name"] for group in answer("solve", path)["groups"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ('prior: {p: "dirichlet(NA=1, EU=1)"}\nlikelihood: categorical(p)', "column: g"),
        ("prior: {mu: flat}\nlikelihood: normal(mu, 1)", "column: y, where: {g: [NA, EU]}"),
        ('prior: {p: "beta(1, 1)"}\nlikelihood: bernoulli(p)', "column: g, success: [NA, EU]"),
    ],
)
def test_an_na_that_the_problem_names_is_said_to_count(saved, model, keys):
    def solved(more):
        return answer(
            "solve", saved("g,y/NA,1/EU,2/EU,3", f"{model}\ndata: {{file: d.csv, {more}}}")
        )

    named, missing = solved(keys), solved(keys + ", na: missing")
    assert (named["rows_used"], missing["rows_used"]) == (3, 2)
    assert "NA in g is read as a name" in named["data_remarks"][0]
    assert not missing["data_remarks"]


@pytest.mark.parametrize("rows", ["x/1/#####/3", "x,y/1,0/####,0/3,0", "x,y/1,0/##a,b,c/3,0"])
def test_a_file_that_needs_hashes_to_be_a_comment_is_converted(saved, rows):
    path = saved(rows)
    assert "'bayesdec convert' adds 'hashes'" in refusal("solve", path)
    assert answer("solve", converted(path))["posterior"]["mu"]["mean"] == pytest.approx(2)


def test_a_row_that_starts_with_hashes_is_said_to_count(saved):
    found = answer("solve", saved("day,x/Mon,1/#####,5/Wed,3"))
    assert found["posterior"]["mu"]["mean"] == pytest.approx(3)
    assert "as on line 3, are read as data" in found["data_remarks"][0]


@pytest.mark.parametrize("heading", ["", '""', "rownames", "Unnamed: 0", "...1", "X", "index"])
def test_row_numbers_are_no_predictor(saved, heading):
    rows = f"{heading},dose,y/1,5,2/2,3,4/3,8,9/4,1,3/5,2,2"
    assert "dose" in (found := answer("solve", saved(rows, FIT))["posterior"])
    assert len(found) == len(
        answer("solve", saved(rows, FIT + "  predictors: dose\n"))["posterior"]
    )


@pytest.mark.parametrize("heading", ["t,dose", "X,Z", "week,dose"])
def test_a_variable_that_counts_stays_a_predictor(saved, heading):
    found = answer("solve", saved(f"{heading},y/1,5,2/2,3,4/3,8,9/4,1,3/5,2,2", FIT))
    assert {*heading.split(",")} <= found["posterior"].keys()


def test_a_file_that_leans_on_its_row_numbers_is_converted(saved):
    path = saved("rownames,dose,y/1,5,2/2,3,4/3,8,9/4,1,3/5,2,2", FIT + "estimate: rownames\n")
    assert "'bayesdec convert' adds 'predictors'" in refusal("solve", path)
    assert "rownames" in answer("solve", converted(path))["posterior"]


@pytest.mark.parametrize(
    "rows",
    [
        ",age,q/0,60,1/1,70,3/2,80,9",
        '"","age","q"/"91",60,1/"92",70,3/"95",80,9',
        ",q/60,1/70,3/80,9",
        ",men,q/60,0.5,1/70,0.7,3/80,0.9,9",
    ],
)
def test_row_numbers_are_no_key(saved, rows):
    assert answer("solve", saved(rows, LOOKUP))["value"] == 3


def test_the_result_says_how_a_lookup_table_was_read(saved):
    path = saved(",age,q/0,60,1/1,70,3/2,80,9", LOOKUP)
    assert "the key is age" in answer("solve", path)["table_remarks"][0]
    assert "Note: the key is age" in printed("solve", path)
    assert "table_remarks" not in answer("solve", saved("age,q/60,1/70,3", LOOKUP))


@pytest.mark.parametrize(("rows", "value"), [(",q/1,1/2,3", 3), (",n,q/60,1,1/70,2,4", 4)])
def test_a_doubtful_key_is_asked_for(saved, rows, value):
    assert "name the column of keys" in refusal("solve", saved(rows, LOOKUP))
    assert answer("solve", converted(saved(rows, LOOKUP)))["value"] == value


def test_pandas_data_keep_their_order_and_a_table_its_index():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"g": ["NA", "EU", None], "y": [1.0, 2, 6]}, index=[7, 3, 5])
    mean = {"prior": {"mu": "flat"}, "likelihood": "normal(mu, 1)", "data": frame.y}
    assert api.solve(api.load(mean)).posterior["mu"].mean == pytest.approx(3)
    groups = {"data": frame, "groups": {"value": "y", "by": "g"}, "prior": {"tau": 1, "sigma": 1}}
    assert api.solve(api.load(groups)).left_out == [3]
    tree = {"tables": {"q": frame.y}, "tree": {"decision": "d", "options": {"a": {"loss": "q(5)"}}}}
    assert api.solve(api.load(tree)).value == 6
