"""Files in place of matrices, states, parameters and lookup tables."""

import jsonschema
import numpy as np
import pytest
import yaml
from support import answer, refusal
from workbooks import Formula, Merged, save

import bayesdec_cli as api

TABLE = "states: [dry, wet]\nactions: [go, stay]\nprior: [0.7, 0.3]\n"


@pytest.fixture
def saved(tmp_path):
    """A problem with its files: `t.csv`, or `t.xlsx` where the table is a list of rows."""

    def make(text, table):
        name = "t.csv" if isinstance(table, str) else "t.xlsx"
        if isinstance(table, str):
            (tmp_path / name).write_text(table, encoding="utf-8")
        else:
            save(tmp_path / name, {"S": table})
        (tmp_path / "problem.yaml").write_text(text.replace("FILE", name))
        return tmp_path / "problem.yaml"

    return make


@pytest.mark.parametrize(
    "table",
    [
        ",dry,wet\ngo,1500.5,-200\nstay,0,10\n",
        "Weather,STAY,Go\nwet,10,-200\ndry,0,1500.5\n",
        "Payoffs;;\n;;\nx;dry;wet\ngo;1.500,50 €;-200,00 €\n;;\nstay;0;10\n;;\nSource: us;;\n",
        'Payoffs,2024\n,Weather,\nAction,dry,wet\ngo,"$1,500.50",($200)\nstay, $ -  ,$10\n',
        "x,dry,wet,Total,Notes\ngo,1500.5,-200,1300.5,risky\nstay,0,10,10,\nTotal,1500.5,-190,,\n",
        "        dry    wet\ngo   1500.5   -200\nstay      0     10\n",
        "dry\twet\ngo\t1500.5\t-200\nstay\t0\t10\n",
        ",dry,wet\ngo,3001 / 2,-fine\nstay,0,10\n",
        [
            ["Payoffs"],
            [],
            [None, None, None, "Weather"],
            [None, None, None, "dry", "wet"],
            [None, Merged("Action", 2), "go", Formula(1500.5), -200],
            [None, None, "stay", 0, 10],
        ],
    ],
)
def test_a_matrix_is_read_by_its_labels(saved, table):
    found = answer("solve", saved(TABLE + "parameters: {fine: 200}\npayoff: FILE", table))
    assert found["options"] == pytest.approx({"go": 990.35, "stay": 3})


def test_labels_may_be_numbers_in_any_format(saved):
    text = "states: [0.1, 0.25]\nactions: [10, 20]\nprior: [0.5, 0.5]\nloss: FILE"
    found = answer("solve", saved(text, "Order,25%,10%\n20,4,8\n10,1,3\n"))
    assert found["options"] == {"10": 2, "20": 6}


@pytest.mark.parametrize(
    "table",
    ["state,sun,cloud\nwet,20%,80%\ndry,90%,10%\n", "seen,dry,wet\nsun,0.9,0.2\ncloud,0.1,0.8\n"],
)
def test_a_likelihood_may_lie_either_way_round(saved, table):
    text = TABLE + "payoff: {go: [10, -10], stay: 0}\nexperiments: {look: {likelihood: FILE}}"
    assert answer("solve", saved(text, table))["options"]["look"] == pytest.approx(6.3 - 0.6)


def test_a_row_of_cells_that_look_like_states_is_no_heading(saved):
    text = "states: [0.5, 0.9]\nactions: [a, b]\nprior: [0.5, 0.5]\npayoff: {a: [1, 0], b: [0, 1]}"
    text += "\nrows: actions\nexperiments: {toss: {likelihood: FILE}}"
    found = answer("solve", saved(text, "bias,0,1\n0.5,0.5,0.5\n0.9,0.1,0.9\n"))
    assert found["value"] == pytest.approx(0.7)


def test_a_diagram_takes_matrices(saved):
    text = """diagram:
      sky: {chance: [dry, wet], p: [0.7, 0.3]}
      plan: {decision: [go, stay]}
      fun: {given: [sky, plan], payoff: FILE}"""
    found = answer("solve", saved(text, ",dry,wet\ngo,10,-10\nstay,0,1\n"))
    assert found["options"] == pytest.approx({"go": 4, "stay": 0.3})


@pytest.mark.parametrize(
    "table", [",b,a\nb,9,2\na,2,4\n", ",a,b\na,4\nb,2,9\n", ",a,b\na,4,2\nb,,9\n"]
)
def test_a_covariance_is_whole_or_a_triangle(saved, table):
    text = "parameters: {x: {distribution: multi_normal, mean: {a: 0, b: 0}, covariance: FILE}}\n"
    text += "tree: {decision: d, options: {one: {payoff: x.a * x.b + x.b^2}, none: {payoff: 0}}}"
    assert answer("solve", saved(text, table))["value"] == pytest.approx(11, rel=5e-3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (",dry,wet\ngo,1,\nstay,0,1\n", "t.csv:2:6: error: this cell has no value"),
        (",dry,wet\ngo,1,-\nstay,0,1\n", "dash: zero"),
        (",dry,wet\ngo,1,2\nsty,0,1\n", "t.csv:3:1: error: unknown action 'sty'"),
        (",dry,wet\ngo,1,2\nstay,0,1\nGo,3,4\n", "t.csv:4:1: error: 'Go' is given twice"),
        (',dry,wet\ngo,"1,200",2\nstay,0,1\n', "t.csv:2:4: error: '1,200' could be 1.2 or 1200"),
        ([[None, "dry", "wet"], ["go", 1, Formula()], ["stay", 0, 1]], "#S:C2: error: the cell's"),
        ([[None, "dry", "wet"], ["go", 1, 2], ["stay", "x", 1]], "#S:B3: error: unknown name 'x'"),
    ],
)
def test_a_faulty_matrix_is_refused_at_its_cell(saved, table, message):
    assert message in refusal("solve", saved(TABLE + "payoff: FILE", table))


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("demand,name,p\n10,low,25%\n30,average,75%\n", ["low", "average"]),
        ("Market;demand;p\nlow;10;0,25\nmax;30;0,75\nTotal;;1\n", ["low", "max"]),
        ("demand,p\n10,0.25\n30,0.75\n", ["demand=10, p=0.25", "demand=30, p=0.75"]),
    ],
)
def test_states_have_a_row_each(saved, table, names):
    problem = api.load(saved("states: FILE\nprior: p\nactions: [a]\npayoff: {a: demand}", table))
    assert list(problem.states) == names
    assert api.solve(problem).value == pytest.approx(25)


PAYS = "\ntree: {decision: d, options: {a: {payoff: mean * total + n}, b: {payoff: 0}}}"
PARAMETERS = [
    ["Name", "Value", "Low", "High", "Distribution", "Description"],
    ["Volumes"],
    ["total", "2 * n", 0, 20],
    ["mean", None, None, None, "beta(1, 3)", "The share"],
]


def test_parameters_come_from_files_and_mappings(saved):
    path = saved("parameters: [FILE, {n: 4}]" + PAYS, PARAMETERS)
    jsonschema.validate(yaml.safe_load(path.read_text()), api.schema())
    assert answer("solve", path)["value"] == pytest.approx(6)
    assert answer("sensitivity", path)["parameters"]["total"]["high"]["value"] == pytest.approx(9)
    assert api.load(path).parameters.declared["mean"].description == "The share"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,value\nmean,1\ntotal,2\nN,3\n", "'n' is given twice"),
        ("name,value\nmean,\ntotal,2\n", "t.csv:2:1: error: parameter 'mean' needs a 'value'"),
        ("name,value,low\nmean,1,0\ntotal,2,\n", "needs both 'low' and 'high'"),
        ("name,value,min,max\nmean,1,0,2\ntotal,2,,\n", "did you mean 'low'?"),
        ("key,amount\nmean,1\ntotal,2\n", "needs the columns 'name' and 'value'"),
    ],
)
def test_faulty_parameters_are_refused(saved, table, message):
    assert message in refusal("solve", saved("parameters: [FILE, {n: 4}]" + PAYS, table))


def looked_up(saved, table, keys, *calls):
    options = ", ".join(f'o{at}: {{payoff: "{call}"}}' for at, call in enumerate(calls))
    return saved(f"tables: {{q: {keys}}}\ntree: {{decision: d, options: {{{options}}}}}", table)


PUBLISHED = """Utopia, Life tables (period 1x1), Total\tLast modified: 01 May 2020;  Protocol: v6

  Year          Age         mx       qx       lx
  2019           0      0.00500  0.00498  100,000
  2019         1-4      0.00030  0.00120   99,502
  2019         110+     0.70000  1.00000        3
  2020           0      0.00400  0.00399  100,000
  2020         1-4      0.00020  0.00080   99,601
  2020         110+     0.80000  1.00000        .

Source: the office of statistics
"""
BY_SEX = "sex,age,q\nM,<1,1\nM,1–49,2\nM,50 and over,3\nF,0 to 59,4\nF,60+,5\nAll,0+,9\n"
SEXES = "{file: FILE, key: [age, sex], levels: {sex: [f, m]}}"
TWO_ROWS = "Age,Male,,Female,\n,qx,lx,qx,lx\n0,0.2,100,0.1,100\n1,0.4,80,0.3,90\n"
SQUARE = "x,y,z\n0,0,0\n0,10,10\n2,0,20\n2,10,50\n"


@pytest.mark.parametrize(
    ("table", "keys", "expected"),
    [
        (PUBLISHED, "{file: FILE, key: age, column: mx, where: {year: 2020}}", {"q(115)": 0.8}),
        (PUBLISHED, "{file: FILE, key: [year, age], column: qx}", {"q(2019, 3)": 0.0012}),
        (BY_SEX, SEXES, {"q(0.5, 1)": 1, "q(55, 1)": 3, "q(55, 0)": 4, "q(60, 0)": 5}),
        (BY_SEX, "{file: FILE, where: {sex: F}}", {"q(59.9)": 4}),
        ("x, y\n1, 20\n2, 30\n", "{file: FILE, key: x}", {"q(2)": 30}),
        ("x,y\n1 000,2 500\n2 000,3 500\n", "{file: FILE, key: x}", {"q(2000)": 3500}),
        (TWO_ROWS, "{file: FILE, key: age, column: female qx}", {"q(1)": 0.3}),
        (SQUARE, "{file: FILE, key: [x, y], interpolate: true}", {"q(1, 5)": 20, "q(9, -1)": 20}),
        ("", "{under 50: 1, 50-59: 2, 60+: 3}", {"q(0)": 1, "q(59)": 2, "q(99)": 3}),
    ],
)
def test_lookups(saved, table, keys, expected):
    found = answer("solve", looked_up(saved, table, keys, *expected))["options"]
    assert list(found.values()) == pytest.approx(list(expected.values()))


@pytest.mark.parametrize(
    ("table", "keys", "call", "message"),
    [
        ("", "{25: 1, 30: 2}", "q(24)", "q has no value at 24, below its first key, 25"),
        ("", "{25: 1}", "sum(t, 20, 30, q(t))", "below its first key, 25"),
        (BY_SEX, SEXES, "q(5, 2)", "q takes as its sex 0 for f or 1 for m, not 2"),
        (BY_SEX, "{file: FILE, key: [age, sex]}", "q(5, 1)", "'levels: {sex: [F, M]}'"),
        (BY_SEX, SEXES.replace("[f, m]", "[w, m]"), "q(5, 1)", "no row has 'w' as its sex"),
        (PUBLISHED, "{file: FILE, key: age, column: qx}", "q(5)", "pick rows with 'where'"),
        (TWO_ROWS, "{file: FILE, key: age, column: qx}", "q(1)", "Male qx"),
        (SQUARE[:-8], "{file: FILE, key: [x, y]}", "q(1, 1)", "has no row for (2, 10)"),
        (
            "a   b   c\n1   2   3\n2       4\n3   5   6\n",
            "FILE",
            "q(1)",
            "t.csv:3:1: error: this row",
        ),
    ],
)
def test_faulty_lookups(saved, table, keys, call, message):
    assert message in refusal("solve", looked_up(saved, table, keys, call))


def test_cells_that_name_parameters_move_with_them():
    problem = {
        "parameters": {"top": {"value": 20, "range": [0, 40]}, "x": 7.5},
        "tables": {"q": {"values": {0: 1, 5: 10, 10: "2 * top"}, "interpolate": True}},
        "tree": {"decision": "d", "options": {"a": {"payoff": "q(x)"}, "b": {"payoff": 15}}},
    }
    found = api.sensitivity(problem, vary=["top"], points=3)
    assert np.allclose([row.options["a"] for row in found.one_way.rows], [5, 25, 45])
    assert found.parameters["top"].switches[0].at == pytest.approx(10)
