from xml.etree import ElementTree

import pytest
from support import invoke, run, sample

OIL = sample("oil").read_text().split("expect:")[0]


@pytest.mark.parametrize(
    ("expectation", "status"),
    [
        ("solve: {value: -2210.002}", 0),
        ("solve: {value: -2210.003}", 1),
        ("solve: {value: -2200 +- 10}", 0),
        ("solve: {value: -2200 +- 9}", 1),
        ("solve: {Decision: Survey, policy_complete: true, unit: null}", 0),
        ("solve: {decision: drill}", 1),
        ("solve: {valeu: 1}", 1),
        ("solve: {ties: [drill]}", 1),
        ("solve: {value: {a: 1}}", 1),
        # The first item fits two rows, and must leave the second item the one that it needs.
        ("solve: {policy: [{value: -3000 +- 1000}, {choose: survey}]}", 0),
        ("solve: {policy: [{choose: drill}, {choose: drill}]}", 1),
        ("solve --given survey=absent: {value: -260}", 0),
        ("solve --nonsense: {value: 1}", 2),
        ("solve --given survey=maybe: {value: 1}", 2),
        ("slove: {value: 1}", 2),
    ],
)
def test_status(expectation, status):
    result = run("check", f"{OIL}expect:\n  {expectation}\n")
    assert result.exit_code == status
    assert ("<stdin>:19:" in result.stderr) == bool(status)


def test_a_folder_gives_a_line_for_each_file_and_junit(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "good.YML").write_text(OIL)
    (tmp_path / "wrong.yaml").write_text(OIL + "expect: {solve: {decision: <b>}}")
    (tmp_path / "bad.yaml").write_text("states: [")
    result = invoke("check", tmp_path, "--junit", tmp_path / "out.xml")
    assert result.exit_code == 2
    assert result.stdout.endswith("3 files: 1 ok, 1 failed, 1 invalid\n")
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert suite.find("*/failure").get("message") == 'solve: decision is "survey", expected <b>'


def test_an_empty_folder_does_not_pass(tmp_path):
    assert invoke("check", tmp_path).exit_code == 2
