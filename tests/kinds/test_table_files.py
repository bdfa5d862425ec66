"""What all files share, tried on a table."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PROBLEMS, answer, refusal, run, sample

from bayesdec_cli import ProblemError, load

OIL = sample("oil").read_text().split("expect:")[0]


def edited(old, new):
    assert old in OIL
    return OIL.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{oil: 0.6, dry: 0.4}", "[60%, rest]"),
        ("{oil: 0.6, dry: 0.4}", "\n  DRY: 0,4\n  Oil: 3/5"),
        ("prior:", "Prior:"),
        ("-5000", "−5e3"),
        ("cost: 90", "cost: 090"),
        ("cost: 90", "cost: max(9, 3^2) * 1_0"),
        ("sell: {oil: 0, dry: -500}", "sell: {<<: {oil: 0, dry: 7}, dry: -500}"),
        (
            "drill: {oil: -5000, dry: 2000}\n  sell: {oil: 0, dry: -500}",
            "oil: {drill: -5000, sell: 0}\n  dry: [2000, -500]",
        ),
        ("\n", "\r\n"),
        (" ", "\xa0"),
        ("title:", "\ufefftitle:"),
    ],
)
def test_other_spellings_give_the_same_answer(old, new):
    assert answer("solve", edited(old, new))["options"] == pytest.approx(
        {"drill": -2200, "sell": -200, "survey": -2210}
    )


def test_a_file_saved_as_utf16(tmp_path):
    (tmp_path / "oil.yaml").write_text(OIL, encoding="utf-16")
    assert answer("solve", tmp_path / "oil.yaml")["value"] == -2210


def test_names_stay_as_written():
    text = """
        states: [null, 010]
        actions: [yes, on, no]
        prior: {null: 0.5, 010: 0.5}
        loss: {yes: 1, on: 2e-3, no: 1.5e6}
        """
    found = answer("solve", text)
    assert found["options"] == {"yes": 1, "on": 0.002, "no": 1500000}
    assert list(found["policy"][0]["posterior"]) == ["null", "010"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dry: 0.4", "dry: 0.5", "<stdin>:5:8: error: prior adds up to 1.1, not 1"),
        ("0.6, dry: 0.4", "-0.5, dry: 1.5", "5:14: error: probability of 'oil' in prior is -0.5"),
        ("0.6, dry: 0.4", "60, dry: 40", "for per cent, write 60%"),
        ("0.6, dry: 0.4", "rest, dry: rest", "'rest' more than once"),
        ("0.6, dry: 0.4", "0,6, dry: 0,4", "5:14: error: '0,6' is cut at its comma"),
        ("{oil: 0, dry: -500}", "{oil: 0, oil: -500}", "9:18: error: duplicate key 'oil'"),
        ("{oil: 0, dry: -500}", "{oil: 0, dry: 1, Dry: 2}", "duplicate state 'Dry'"),
        ("{oil: 0, dry: -500}", "{oil: 0}", "9:9: error: loss of 'sell' lacks state 'dry'"),
        ("{oil: 0, dry: -500}", "{oil: 0, dyr: 1}", "did you mean 'dry'?"),
        ("{oil: 0, dry: -500}", "[5,000]", "9:10: error: '5,000' could be one number or two"),
        ("{oil: 0, dry: -500}", "{oil: max(0, 1), dry: 1}", "quote"),
        ("{oil: 0, dry: -500}", "[max(0, 1), 1]", "quote"),
        ("{oil: 0, dry: -500}", "[0, , 1]", "nothing stands before this comma"),
        ("{oil: 0, dry: -500}", "{oil, dry: 1}", "'oil' has no value"),
        ("cost: 90", "cost: 1,000", "13:11: error: '1,000' could be 1000 or 1.000"),
        ("cost: 90", "cost: 3:20", "13:11: error: cannot read '3:20'"),
        ("cost: 90", "cost: 0x5A", "cannot read '0x5A'"),
        ("cost: 90", "cost: .nan", "cannot read"),
        ("cost: 90", "cost: 9^9^9^9", "13:11: error: '9^9^9^9' is infinite or too large"),
        ("cost: 90", "cost: __import__('os')", "cannot read"),
        ("cost: 90", "cost:", "expected a number, found nothing"),
        ("cost: 90", "cots: 90", "13:5: error: unknown key 'cots'"),
        ("experiments:", "experimnets:", "did you mean 'experiments'?"),
        ("experiments:", "payoff: {}\nexperiments:", "'loss' or 'payoff', never both"),
        ("  survey:", "  Drill:", "names an action and an experiment"),
        ("[oil, dry]", "[oil, dry, Oil]", "2:20: error: duplicate state 'Oil'"),
        ("  sell:", "\tsell:", "indent with spaces"),
        ("title:", "format: 2\ntitle:", "upgrade bayesdec"),
        ("title:", "parameters: {a: b, b: a}\ntitle:", "defined by each other"),
        (
            "title:",
            "rules: {r: {experiment: survey, actions: {present: drill}}}\ntitle:",
            "no action for 'absent'",
        ),
    ],
)
def test_a_fault_is_placed_and_explained(old, new, message):
    assert message in refusal("solve", edited(old, new))


def test_all_faults_come_at_once_and_in_order():
    text = edited("dry: 0.4", "dry: 0.5").replace("cost:", "cots:").replace("-500}", "oops}")
    text = text.replace("absent: 0.7", "absent: 0.1")
    lines = [line for line in refusal("solve", text).splitlines() if "error:" in line]
    assert [line.split(":")[1] for line in lines] == ["5", "9", "13", "16"]


def test_a_rounded_row_is_rescaled_with_a_note():
    result = run("solve", edited("0.6, dry: 0.4", "0.333, dry: 0.666"), "--format", "csv")
    assert "5:8: note: prior adds up to 0.999; taken as rounded" in result.stderr
    assert float(result.stdout.splitlines()[1].split(",")[-2]) == pytest.approx(1 / 3)


def test_set_reaches_the_parameters_that_follow_from_it():
    text = edited("cost: 90", "cost: fee") + "parameters: {fee: 2 * Half, half: 45}\n"
    assert answer("solve", text, "--set", "HALF=40")["value"] == pytest.approx(-2220)
    assert "did you mean 'fee'?" in refusal("solve", text, "--set", "fees=1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
            "too many values that YAML aliases repeat",
        ),
        ("a: &a [*a]", "unknown alias"),
        ("a: " + "[" * 100_000, "too many levels of nesting"),
        (edited("cost: 90", "cost: " + "(" * 5000 + "1" + ")" * 5000), "too many levels"),
        (edited("cost: 90", "cost: " + "2^" * 5000 + "1"), "too many levels"),
        ("", "the file is empty"),
        (OIL + "---\n" + OIL, "a second YAML document"),
        ("just words", "expected a problem"),
        ("a: \x00", "not YAML"),
    ],
    ids=range(9),
)
def test_files_that_are_refused_outright(text, message):
    assert message in refusal("solve", text)


def test_a_control_code_is_placed_on_its_line_after_no_break_spaces():
    assert ":4:" in refusal("solve", "a:" + "\xa0" * 20 + "1\nb: 2\nc: 3\nd: \x01\n")


SAMPLES = sorted(PROBLEMS.glob("*.yaml"))
DAMAGE = [
    *["", "[", "]", "{", "}", ":", ",", "\n", "  ", "- ", "*", "&", '"', "(", ")", "[]", "{}"],
    *["0", "-1", "1e308", "1e-320", "0.5", "rest", "x", "n", "flat", "normal(0, 1)", "é", "[[1]]"],
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
@given(data=st.data())
def test_a_damaged_file_loads_or_gets_a_placed_error(path, data, tmp_path_factory):
    tokens = re.split(r"([\w.]+)", path.read_text(encoding="utf-8").split("\nexpect:")[0])
    for _ in range(data.draw(st.integers(1, 2))):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(st.sampled_from(DAMAGE))
    damaged = tmp_path_factory.getbasetemp() / "damaged.yaml"
    damaged.write_text("".join(tokens).replace("file: ", f"file: {PROBLEMS}/"), encoding="utf-8")
    try:
        load(damaged)
    except ProblemError as error:
        unplaced = [fault for fault in error.faults if fault.place is None]
    else:
        unplaced = []
    assert not unplaced
