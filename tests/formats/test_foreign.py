import json
from itertools import product
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INTERCHANGE, answer, printed, refusal, run, sample

from bayesdec_cli.formats.grammar import parse_term, term_text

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
        ("10% + 5", "", "versions of math.js disagree"),
        ("m", "m = [1, 2; 3, 4]", "'[' is not supported"),
        ("2 cm", "", "unknown variable 'cm'"),
        ("0x10", "", "'0x10' is not supported"),
        ("a", "a = b = 2", "not an assignment to one name"),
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
        ("cpt", "noisyadder", ":3:1: error: 'Año' is not supported: its kind is noisyadder"),
        ("<weights>2 3</weights>", "<expression>Erf(Prize)</expression>", "'Erf' in 'Inner'"),
        ("<weights>2 3</weights>", "<expression>Prize * D</expression>", "'D' is not a parent"),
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


# The values are those of math.js 15.2, and for the last three, of Fraction.js.
@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("80 - 25%", 60),
        ("80 - (25%)", 79.75),
        ("80 + 25% * 2", 80.5),
        ("-7 % x", 1),
        ("0.6 mod 0.2", 0),
        ("floor(0.7 / 0.1) + ceil(0.1 * 3 * 10)", 10),
        ("round(1.005, 2)", 1.01),
        ("fix(-2.7)", -2),
        ("0.1 * 3 <= 0.3", 1),
        ("0.1 * 3 > 0.3", 0),
        ("not 0 + 2", 3),
        ("1/2x + 8/x x", 2.5),
        ("2(x + 1)(x - 1)", 30),
        ("x < 1 ? 5 : x < 2 < 3 ? 6 : 7", 7),
        ("-2^-x^0.5", -0.25),
        ("1 xor x", 0),
        ("mean(1, 2, 6) + sum(x, 1)", 8),
        ("-2 1/4", -2.25),
        ("3:4", 0.75),
        ("0.1(6)", 1 / 6),
    ],
)
def test_silver_formulas_mean_what_they_do_there(formula, value):
    code = "label = 'a;b#'; x = (1 + # one\n 3) *\n 1"
    found = answer("solve", silver(node("decision", edge("a", formula)), code=code))
    assert found["value"] == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("draw", ["Poisson(2)", "pickRandom([1, 3])", "twice(2)"])
def test_silver_keeps_a_saved_draw(draw):
    code = f"twice(m) = 2 Erlang(4, m)\na = {draw}"
    file = json.loads(silver(node("decision", edge("only", "a + 1")), code=code))
    file["data"]["expressionScope"] = {"a": 3}
    assert answer("solve", json.dumps(file))["value"] == 4


def test_silver_takes_a_null_weight_as_one():
    found = [answer("solve", silver(CHOICE, rule="max-min", weight=w))["value"] for w in (None, 1)]
    assert found == pytest.approx([1.1, 1.1])


@pytest.mark.parametrize("never", ["0", "1 - p", "#"])
def test_a_worst_case_of_silver_counts_an_impossible_outcome(never):
    risky = node("chance", edge("good", 5, "p"), edge("bad", -9, never))
    tree = node("decision", edge("safe", 1), edge("risky", child=risky))
    found = answer("solve", silver(tree, code="p = 1", rule="maxi-min"))
    assert found["options"] == {"safe": 1, "risky": -9}


@pytest.mark.parametrize(
    ("formula", "going"),
    [
        ("Prize * Fare / -10 + Max(Fare, -4)", 75 - 4),
        ("Inner = 2 * Prize + Pow(2, 1) * Fare", 130),
        ("If(Prize = 100, 90, 10)", 70),
    ],
)
def test_xdsl_formulas_of_utilities(formula, going):
    text = XDSL.replace("ISO-8859-1", "UTF-8")
    text = text.replace('<mau id="Inner"', '<maux id="Inner"')
    text = text.replace(
        "<weights>2 3</weights></mau>", f"<expression>{formula}</expression></maux>"
    )
    assert answer("solve", text)["options"]["go"] == pytest.approx(0.5 * going - 10)


def test_xdsl_noisy_max_against_every_way_that_its_causes_can_act():
    text = """<smile><nodes>
    <cpt id="A"><state id="on"/><state id="off"/><probabilities>0.3 0.7</probabilities></cpt>
    <decision id="D"><state id="some"/><state id="none"/><state id="much"/></decision>
    <noisymax id="N"><state id="high"/><state id="low"/><state id="absent"/>
      <parents>A D</parents><strengths>0 1 2 0 1</strengths>
      <parameters>.5 .3 .2 0 0 1 .6 .3 .1 .1 .4 .5 0 0 1 .05 .15 .8</parameters></noisymax>
    <utility id="U"><parents>N</parents><utilities>10 3 0</utilities></utility>
    </nodes></smile>"""
    a, leak = [0.15, 0.09, 0.76], [0.05, 0.15, 0.8]
    doses = {"much": [0.6, 0.3, 0.1], "some": [0.1, 0.4, 0.5], "none": [0, 0, 1]}
    expected = {
        name: sum(
            a[i] * dose[j] * leak[k] * (10, 3, 0)[min(i, j, k)]
            for i, j, k in product(range(3), repeat=3)
        )
        for name, dose in doses.items()
    }
    assert answer("solve", text)["options"] == pytest.approx(expected)
    assert "each state of each parent" in refusal("solve", text.replace("2 0 1<", "2 0 0<"))


def test_xml_that_windows_calls_latin_1(tmp_path):
    named = XDSL.replace("</smile>", '<extensions><genie name="Jo’s €"/></extensions></smile>')
    (tmp_path / "net.xdsl").write_text(named, encoding="cp1252")
    assert answer("solve", tmp_path / "net.xdsl")["title"] == "Jo’s €"


def test_bifxml_keeps_descriptions_and_stays_well_formed():
    diagram = {
        "d": {"decision": ["a", "b"], "description": "Whether x = 1"},
        "u": {"given": ["d"], "payoff": [1, 2], "description": "Gain \ufffe"},
    }
    back = printed("convert", printed("convert", {"diagram": diagram}, "--to", "bifxml"))
    assert "description: Whether x = 1" in back
    assert "description: Gain" in back


def test_bifxml_never_repeats_a_state():
    def experiment(*outcomes):
        rows = {"s": [0.9, 0.1], "t": [0.1, 0.9]}
        return {"cost": 0.1, "outcomes": list(outcomes), "likelihood": rows}

    experiments = {"no experiment": experiment("u", "v")}
    experiments |= {"a": experiment("b: c", "d"), "a: b": experiment("c", "e")}
    table = {"states": ["s", "t"], "actions": ["x", "y"], "prior": [0.5, 0.5], "max_experiments": 1}
    table |= {"payoff": {"x": [1, 0], "y": [0, 1]}, "experiments": experiments}
    text = printed("convert", table, "--to", "bifxml")
    for variable in ElementTree.fromstring(text).iter("VARIABLE"):
        states = [outcome.text for outcome in variable.iter("OUTCOME")]
        assert len(set(states)) == len(states)
    assert answer("solve", text)["value"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("label", "written"),
    [("1. Test", "1#46; Test"), ("- a", "#45; a"), ("[a](b)", "#91;a](b)"), ("p 0.5", "p 0.5")],
)
def test_mermaid_labels_are_not_markdown(label, written):
    tree = {"tree": {"decision": label, "options": {"a": {"payoff": 1}}}}
    assert f'["{written}"]' in printed("convert", tree, "--to=mermaid")
