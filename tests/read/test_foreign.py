import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INTERCHANGE, answer, printed, refusal, run, sample

from bayesdec_cli.read.terms import parse_term, term_text

VALUES = INTERCHANGE / "values.json"
SAVED = json.loads(VALUES.read_text()) if VALUES.exists() else {}


@pytest.mark.parametrize(("name", "value"), SAVED.items())
def test_files_that_other_programs_saved(name, value):
    path = INTERCHANGE / name
    for problem in (path, printed("convert", path)):
        assert answer("solve", problem)["value"] == pytest.approx(value, rel=1e-9, abs=1e-9)


def edge(name, payoff=0, p=None, child=None):
    child = child or {"type": "terminal", "childEdges": []}
    return {"name": name, "payoff": payoff, "probability": p, "childNode": child}


def node(kind, *edges, code=""):
    return {"type": kind, "name": "", "code": code, "childEdges": list(edges)}


def silver(*trees, code="", weight=1, **top):
    data = {"trees": trees, "code": code, "defaultCriterion1Weight": weight}
    return json.dumps({"SilverDecisions": "1.2.1", "data": data, **top}, indent="\t")


GAMBLE = node("chance", edge("", [9, 1], "0.4"), edge("", [-6, 2], "#"), edge("", [1], "#"))
CHOICE = node("decision", edge("go", child=GAMBLE), edge("Go", [2, 4]))


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, 2.1),
        ({"rule": "expected-value-minimization"}, 2),
        ({"rule": "maxi-min"}, 2),
        ({"rule": "maxi-max"}, 9),
        ({"rule": "mini-min"}, -6),
        ({"rule": "mini-max"}, 2),
        ({"viewMode": "criterion2"}, 4),
        ({"rule": "max-min", "weight": "10"}, 21 - 1),
        ({"rule": "min-max", "weight": "10"}, -20 + 4),
        ({"rule": "max-max", "weight": 10}, 20 + 4),
        ({"rule": "min-min", "weight": 10}, -21 - 1),
        ({"rule": "min-min", "weight": "Infinity"}, -2),
    ],
)
def test_silver_rules(options, value):
    assert answer("solve", silver(CHOICE, **options))["value"] == pytest.approx(value)


def test_silver_variables_hold_below_their_node_only():
    inner = node("chance", edge("", "f(a - 1) + b + A # sum", "#"), code="a = a * 2; e = 1")
    tree = node("decision", edge("in", "a", child=inner), edge("out", "a + log(e)"))
    text = printed("convert", silver(tree, code="a = 3\nA = 100\nb = a + 1\nf(x) = -x^2"))
    assert "b: a + 1" in text
    assert answer("solve", text)["options"] == pytest.approx({"in": 3 - 25 + 4 + 100, "out": 4})


def test_silver_keeps_every_tree():
    file = silver(CHOICE, node("decision", edge("only", 7)))
    assert "has 2 trees" in run("solve", file).stderr
    assert "only" in printed("convert", file)
    assert answer("solve", printed("convert", file, "--tree", 2))["value"] == 7


@pytest.mark.parametrize(
    ("payoff", "code", "message"),
    [
        ("erf(1)", "", "'erf' is not supported"),
        ("random()", "", "'random' is not supported"),
        ("p", "p = random()", "saved no draw"),
        ("f(1)", "f(x) = f(x)", "does a function call itself?"),
        ("g(g(g(g(1))))", "f(x) = x + x + x\ng(x) = f(f(f(x)))", "too many terms"),
    ],
)
def test_silver_refusals(payoff, code, message):
    assert message in refusal("solve", silver(node("decision", edge("a", payoff)), code=code))


XDSL = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile><nodes>
<cpt id="Año"><state id="low"/><state id="high"/><probabilities>25 75</probabilities></cpt>
<decision id="D"><state id="stay"/><state id="go"/></decision>
<deterministic id="Win"><state id="no"/><state id="yes"/><parents>D Año</parents>
  <resultingstates>no no no yes</resultingstates></deterministic>
<utility id="Prize"><parents>Win</parents><utilities>0 100</utilities></utility>
<utility id="Fare"><parents>D</parents><utilities>0 -10</utilities></utility>
<mau id="Inner"><parents>Prize Fare</parents><weights>2 3</weights></mau>
<mau id="Outer"><parents>Inner Fare</parents><weights>0.5 1</weights></mau>
</nodes></smile>"""


def test_xdsl_weights_deterministic_nodes_and_encoding(tmp_path):
    (tmp_path / "net.xdsl").write_text(XDSL, encoding="latin-1")
    found = answer("solve", tmp_path / "net.xdsl")
    assert found["value"] == pytest.approx(0.5 * (2 * 75 - 3 * 10) - 10)
    assert "Año" in found["evpi_of"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cpt", "noisymax", ":3:1: error: 'Año' is not supported: its kind is noisymax"),
        ("<weights>2 3</weights>", "<expression>Prize*Fare</expression>", "<expression> in"),
        ("</nodes>", "</nodes><dynamic/>", "temporal"),
        ("0 100", "0 100 5", "the table of 'Prize' needs 2 numbers, and has 3"),
        ("0 100", "0 nan", "'nan' in 'Prize' is not a number"),
        ("<parents>Win", "<parents>Won", "unknown parent 'Won'"),
        ("</smile>", "", "not valid XML"),
        ("<smile>", '<!DOCTYPE s [<!ENTITY a "b">]><smile>', "entities are not supported"),
    ],
)
def test_xdsl_refusals(old, new, message):
    assert message in refusal("solve", XDSL.replace(old, new).replace("ISO-8859-1", "UTF-8"))


@pytest.mark.parametrize(
    "name", ["oil", "umbrella", "warranty", "patient", "pig-breeding", "pig-breeding-limited"]
)
def test_bifxml_there_and_back(name):
    ours = answer("solve", sample(name))
    back = answer("solve", printed("convert", sample(name), "--to", "bifxml"))
    assert back["value"] == pytest.approx(ours["value"] * (-1) ** (ours["objective"] == "minimize"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("party", "a tree"), ("launch", "distribution of 'size'"), ("screening", "in sequence")],
)
def test_what_bifxml_cannot_hold(name, cause):
    assert cause in refusal("convert", sample(name), "--to", "bifxml")


def test_names_stay_text_in_dot_and_mermaid():
    tree = {"tree": {"decision": 'a"b\\N', "options": {"<b>&lt;`x`": {"payoff": 1}}}}
    assert r'label="a\"b\\N"' in printed("convert", tree, "--to", "dot")
    assert '|"#60;b#62;#38;lt#59;#96;x#96;<br>payoff 1"|' in printed(
        "convert", tree, "--to=mermaid"
    )


def test_convert_does_not_replace_a_file_unasked(tmp_path):
    (tmp_path / "mine.yaml").write_text("edited")
    assert "--force" in refusal("convert", silver(CHOICE), "-o", tmp_path / "mine.yaml")
    assert (tmp_path / "mine.yaml").read_text() == "edited"


@given(
    st.recursive(
        st.sampled_from(["a", "2", "0.5"]),
        lambda inner: st.one_of(
            st.tuples(inner, st.sampled_from([*"+-*/^<", "==", " and "]), inner).map("".join),
            *[inner.map(form.format) for form in ("-{}", "({})", "(not {})", "max({}, 1)")],
        ),
    )
)
def test_a_term_is_written_as_it_parses(text):
    term = parse_term(text)
    assert parse_term(term_text(term)) == term


@given(st.sampled_from([XDSL, silver(CHOICE, code="a = 1", rule="max-min")]), st.data())
def test_a_damaged_file_solves_or_is_refused(text, data):
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.sampled_from(["", "0", "[]", '"', "<", "null", " ", "x"]))
    damaged = text[:start] + patch + text[start + data.draw(st.integers(0, 8)) :]
    assert run("solve", damaged, "--format=json").exit_code in (0, 2)


def test_a_name_keeps_the_joiners_that_its_script_needs():
    name = "می\u200cروم"
    assert answer("solve", silver(node("decision", edge(name, 2), edge("b"))))["decision"] == name
