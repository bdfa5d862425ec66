import pytest
import yaml
from support import answer, invoke


def elicit(answers, *options):
    return invoke("elicit", *options, input=answers.replace(" ", "\n") + "\n")


def points(result):
    assert result.exit_code == 0, result.stderr
    return yaml.safe_load(result.stdout)["utility"]["points"]


def said(result):
    return " ".join(result.stderr.split())


def test_pericchis_example_is_caught_and_repaired():
    result = elicit("0 5000 1500 700 3000 1700 3 2500 1500")
    assert "off by 200, or 0.0333 in utility" in said(result)
    assert "even odds of 700 or 2,500?" in said(result)
    assert "you are averse to risk." in said(result)
    assert points(result) == {0: 0, 700: 0.25, 1500: 0.5, 2500: 0.75, 5000: 1}
    problem = "states: [a, b]\nactions: [bet]\nprior: [0.5, 0.5]\npayoff: {bet: [1000, 4000]}\n"
    found = answer("solve", problem + result.stdout)
    assert [found[key] for key in ("expected_utility", "value", "risk_premium")] == pytest.approx(
        [0.621875, 1987.5, 512.5]
    )


def test_thousands_may_be_written_as_the_questions_write_them():
    assert points(elicit("0 5,000 1,500 700 3,000 1,500"))[1500] == 0.5


@pytest.mark.parametrize("ending", ["", " keep", " 9 no"])
def test_inconsistent_answers_may_be_kept(ending):
    result = elicit("0 5000 1500 700 3000 1700" + ending)
    assert points(result)[3000] == 0.75
    assert "though inconsistent" in said(result)


def test_a_revision_asks_again_whatever_rested_on_it():
    result = elicit("1500 700 3000 1700 1 2500 1250 3750 2500", "--worst", 0, "--best", 5000)
    assert list(points(result)) == [0, 1250, 2500, 3750, 5000]
    assert "neutral to risk" in said(result)


def test_by_probabilities():
    result = elicit("0 100 0.4 50% 2/5 3 0.25", "--at", 30, "--at", 60)
    assert "imply 0.25 for question 3" in said(result)
    assert "or 0.12 in utility" in said(result)
    assert "agrees with the others" in said(result)
    assert points(result) == {0: 0, 30: 0.6, 60: 0.8, 100: 1}


def test_losses_and_more_rounds():
    result = elicit("800 0 400 600 200 700 500 300 100 400", "--rounds", 3)
    assert points(result) == {800 - 100 * step: step / 8 for step in range(9)}
    assert result.stdout.startswith("# For a problem with loss.")


def test_a_bad_answer_is_asked_again():
    result = elicit("0 100 lots 100 60 40 90 60")
    assert "'lots' is not a number" in said(result)
    assert "must be above 0 and below 100" in said(result)
    assert list(points(result)) == [0, 40, 60, 90, 100]


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ("0 100 40", (), "the answers ended before the questions did"),
        ("5 5", (), "are the same"),
        ("0 100", ("--at", 50, "--at", 150), "between the worst and the best"),
        ("0 100", ("--method", "probability", "--rounds", 3), "--rounds is for"),
        ("", ("--worst", "little"), "'little' is not a number"),
    ],
)
def test_refusals(answers, options, message):
    result = elicit(answers, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_file_is_replaced_only_by_force(tmp_path):
    file = tmp_path / "utility.yaml"
    file.write_text("mine")
    result = elicit("0 100 40 20 70 40", "-o", file)
    assert (result.exit_code, file.read_text()) == (2, "mine")
    assert "worst total" not in result.stderr
    assert elicit("0 100 40 20 70 40", "-o", file, "--force").stdout == ""
    assert "40: 0.5" in file.read_text()
