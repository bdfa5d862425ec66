"""The installed command, in a process of its own."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support import invoke, refusal, sample

import bayesdec_cli
from bayesdec_cli.show.files import write_atomically

BAYESDEC = str(Path(sys.executable).with_name("bayesdec"))


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_version():
    assert output(BAYESDEC, "--version").stdout == f"bayesdec {bayesdec_cli.__version__}\n"


def test_a_pipe_gets_the_recommendation_first_and_no_escape_codes():
    text = output(BAYESDEC, "solve", "-", input=output(BAYESDEC, "example", "oil").stdout).stdout
    assert " ".join(text.split("\n\n")[1].split()) == (
        "Run survey (cost 90); then if the result is present, drill; if absent, sell. "
        "Expected loss -2,210, 10 better than drill."
    )
    assert "\x1b" not in text


def test_a_terminal_gets_colour():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    subprocess.run([BAYESDEC, "solve", sample("oil")], stdout=theirs, env=environment, check=True)
    assert b"\x1b[1mRun survey" in os.read(ours, 4096)


def test_a_closed_pipe_gets_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BAYESDEC, "solve", sample("oil")], stdout=writer, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("name", ["oil", "party", "wildcatter-diagram"])
def test_solving_a_finite_problem_imports_nothing_heavy(name):
    command = [sys.executable, "-X", "importtime", "-m", "bayesdec_cli", "solve", sample(name)]
    imported = {line.split("|")[-1].strip() for line in output(*command).stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"scipy", "matplotlib", "highspy", "rich"}


def test_shell_completion():
    asked = {"_BAYESDEC_COMPLETE": "bash_complete", "COMP_WORDS": "bayesdec ris", "COMP_CWORD": "1"}
    assert output(BAYESDEC, env=os.environ | asked).stdout == "plain,risk-set\n"


def test_misspelt_commands_and_samples():
    assert "did you mean 'solve'?" in invoke("slove").stderr
    assert "did you mean 'oil'?" in invoke("example", "oill").stderr


def test_a_missing_file(tmp_path):
    assert "cannot read" in refusal("solve", tmp_path / "absent.yaml")


def test_a_file_too_large_is_refused_unread(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(10**9)
    assert "too many bytes in a problem file" in refusal("solve", tmp_path / "huge.yaml")


def test_the_input_is_never_overwritten(tmp_path):
    path = tmp_path / "oil.yaml"
    path.write_text(sample("oil").read_text())
    assert "is the input" in refusal("report", path, "-o", path)
    assert path.read_text() == sample("oil").read_text()


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    (tmp_path / "page.html").write_text("old")
    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "page.html", b"new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"page.html": "old"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve {oil} >&-", "Bad file descriptor"),
        ("solve - <&-", "standard input: it is closed"),
        ("--help >/dev/full", "No space left"),
        ("solve {oil} >/dev/full", "No space left"),
        ("solve absent.yaml 2>&-", ""),
        ("solve absent.yaml 2>/dev/full", ""),
    ],
)
def test_a_closed_or_full_stream_is_an_error_without_a_traceback(command, message):
    line = f"'{BAYESDEC}' " + command.format(oil=f"'{sample('oil')}'")
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == bool(message)


def test_charts_ignore_the_users_matplotlib_settings(tmp_path):
    invoke("solve", sample("oil"), "--plot", tmp_path / "plain.svg")
    (tmp_path / "matplotlibrc").write_text("axes.facecolor: red\nsavefig.bbox: tight\n")
    jupyter = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    output(BAYESDEC, "solve", sample("oil"), "--plot", "own.svg", cwd=tmp_path, env=jupyter)
    assert (tmp_path / "own.svg").read_text() == (tmp_path / "plain.svg").read_text()
