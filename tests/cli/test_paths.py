"""What a problem may read, and what an output may replace."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from support import answer, invoke, printed, refusal, sample

import bayesdec_cli as bayesdec

SECRET = "hunter2"
MEAN = "prior: {{m: flat}}\nlikelihood: normal(m, 1)\nestimate: m\ndata: {{file: '{}'}}\n"
LOOKUP = "tables: {{q: '{}'}}\ntree: {{chance: c, outcomes: {{a: {{p: 1, payoff: q(1)}}}}}}\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with a folder of problems, and private files in and around it."""
    root = tmp_path / "project"
    for folder in (root / "problems", root / "data", root / ".private", tmp_path / "home"):
        folder.mkdir(parents=True)
    for name in ("home/keys.csv", "project/.private/keys.csv", "project/keys.pem"):
        (tmp_path / name).write_text(f"x\n1\n{SECRET}\n2\n")
    (root / "problems" / "link.csv").symlink_to(tmp_path / "home" / "keys.csv")
    (root / "problems" / "renamed.csv").symlink_to(root / "keys.pem")
    (root / "problems" / "away").symlink_to(tmp_path / "home")
    for path in (root / "data" / "x.csv", tmp_path / "home" / "x.values"):
        path.write_text("x\n1\n3\n")
    monkeypatch.chdir(root)
    return root


def written(project, text):
    path = project / "problems" / "p.yaml"
    path.write_text(text)
    return path


OUT_OF_REACH = [
    "../../home/keys.csv",
    "../../home/absent.csv",
    "../.private/keys.csv",
    "../keys.pem",
    "link.csv",
    "renamed.csv",
    "away/keys.csv",
    "-",
]


@pytest.mark.parametrize("name", OUT_OF_REACH)
@pytest.mark.parametrize("form", [MEAN, LOOKUP], ids=["data", "tables"])
@pytest.mark.parametrize("command", ["solve", "report", "convert"])
def test_a_problem_reads_only_tables_in_plain_sight(project, command, form, name):
    message = refusal(command, written(project, form.format(name)))
    assert "p.yaml:" in message
    assert "is not read" in message
    assert SECRET not in message


def test_tables_under_the_working_folder_are_read(project):
    assert answer("solve", written(project, MEAN.format("../data/x.csv")))["estimate"] == 2


def test_the_command_line_reaches_the_rest(project):
    path = written(project, MEAN.format("../../home/x.values"))
    assert f"--allow {project.parent / 'home'}" in refusal("solve", path)
    assert answer("solve", path, "--allow", "../home")["estimate"] == 2
    assert answer("solve", path, "--data", "../home/x.values")["estimate"] == 2
    assert invoke("check", path, "--allow", "../home").exit_code == 0
    assert bayesdec.solve(bayesdec.load(path, allow=["../home"])).estimate == 2


def test_one_allowed_folder_is_not_taken_letter_by_letter(project):
    path = written(project, MEAN.format("../../home/keys.csv"))
    with pytest.raises(bayesdec.ProblemError, match="is not read"):
        bayesdec.load(path, allow=str(project / "data"))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        *((f"--data {name}", "is not read") for name in OUT_OF_REACH),
        ("--allow ../home --data link.csv", "--allow belongs on the command line"),
        ("--allow=../home --data link.csv", "--allow belongs on the command line"),
        ("--force", "--force belongs on the command line"),
    ],
)
def test_expectations_obey_the_same_limits(project, options, reason):
    text = MEAN.format("../data/x.csv") + f"expect: {{solve {options}: {{estimate: 2}}}}"
    result = invoke("check", written(project, text), "--junit", "out.xml")
    assert result.exit_code == 2
    assert reason in result.stderr
    assert SECRET not in result.output + (project / "out.xml").read_text()


def test_expectations_write_nothing(project):
    text = MEAN.format("../data/x.csv") + "expect: {solve --plot x.svg: {estimate: 2}}"
    assert invoke("check", written(project, text)).exit_code == 0
    assert not list(project.rglob("*.svg"))


def test_check_follows_no_link_out_of_a_folder(project):
    (project / "problems" / "p.yaml").symlink_to(project / "keys.pem")
    result = invoke("check", "problems")
    assert result.exit_code == 2
    assert "is not read" in result.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("hald.yaml", "hald.csv", "oil.yaml", "party.yaml"):
        shutil.copy(sample("oil").with_name(name), tmp_path)
    (tmp_path / "model.xml").write_text('<?xml version="1.0"?>\n<BIF VERSION="0.3"></BIF>\n')
    (tmp_path / "link.svg").symlink_to(tmp_path / "party.yaml")
    shutil.copy(tmp_path / "hald.csv", tmp_path / "data.svg")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "report hald.yaml -o hald.csv",
        "report oil.yaml -o party.yaml",
        "check --junit party.yaml oil.yaml",
        "check --junit hald.csv hald.yaml",
        "check --junit model.xml oil.yaml",
        "solve oil.yaml --plot link.svg",
        "solve hald.yaml --data data.svg --plot data.svg",
        "convert hald.yaml --to yaml -o hald.csv",
    ],
)
def test_no_output_replaces_an_input_or_a_file_of_another_type(folder, command):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = invoke(*command.split())
    assert result.exit_code == 2
    assert "--force" in result.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_force_replaces_any_file(folder):
    assert invoke("check", "--junit", "party.yaml", "oil.yaml", "--force").exit_code == 0
    assert ElementTree.parse("party.yaml").getroot().tag == "testsuites"


@pytest.mark.parametrize(
    "command", ["check oil.yaml --junit out.xml", "check oil.yaml --junit out"]
)
def test_a_second_run_replaces_its_own_output(folder, command):
    assert [invoke(*command.split()).exit_code for _ in range(2)] == [0, 0]


def test_convert_writes_the_format_that_the_name_promises(folder):
    printed("convert", sample("wildcatter-diagram"), "-o", "m.xmlbif")
    assert ElementTree.parse("m.xmlbif").getroot().tag == "BIF"
    assert "does not write .xdsl" in refusal("convert", sample("oil"), "-o", "m.xdsl")


ODD = "a\x1b[2J\x9bb\ufffec"


def odd_names():
    text = {"states": ["s"], "actions": [ODD, "z"], "prior": [1], "payoff": {ODD: 1, "z": 0}}
    return json.dumps(text | {"title": ODD, "expect": {"solve": {"decision": "z"}}})


@pytest.mark.parametrize("format", ["text", "csv", "json"])
def test_no_format_passes_escape_codes(format):
    text = printed("solve", odd_names(), "--format", format)
    assert "[2J" in text
    assert not {"\x1b", "\x9b"} & set(text)


def test_xml_stays_well_formed(folder):
    name = "odd\udcff.yaml"
    (folder / name).write_text(odd_names())
    assert invoke("check", name, "--junit", "out.xml").exit_code == 1
    assert invoke("solve", name, "--plot", "out.svg").exit_code == 0
    for output in ("out.xml", "out.svg"):
        assert "\\ufffe" in "".join(ElementTree.parse(output).getroot().itertext())


def test_python_loads_a_path_by_itself():
    assert bayesdec.solve(str(sample("oil"))).decision == "survey"
    assert bayesdec.minimax(sample("oil")).value == pytest.approx(-411.58, abs=0.005)
