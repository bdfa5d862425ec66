"""The manual's examples run, and give what it says that they give.

A `yaml` block that starts with `# NAME.yaml`, or a `csv NAME.csv` block, is saved under that name.
In a `console` block, `...` stands for any output.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import pytest
from support import PROBLEMS, ROOT

import bayesdec_cli
from bayesdec_cli.cli.group import bayesdec, commands
from bayesdec_cli.core.errors import Limit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_examples(path, tmp_path, monkeypatch):
    shutil.copytree(PROBLEMS, tmp_path, dirs_exist_ok=True)
    shutil.copytree(PROBLEMS, tmp_path / "problems")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text = path.read_text(encoding="utf-8")
    for language, name, body in FENCE.findall(text):
        if language == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", body)):
            name = named[1]
        if name:
            Path(name).write_text(body, encoding="utf-8")
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(body, {}, path.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                done = subprocess.run(
                    ["bash", "-c", f"exec 2>&1; {command}"], capture_output=True, encoding="utf-8"
                )
                parts = [re.escape(" ".join(part.split())) for part in shown.split("...")]
                assert re.fullmatch(".*".join(parts), " ".join(done.stdout.split())), done.stdout
                assert done.returncode == 0 or "error" in shown, done.stdout
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (path.parent / target).exists()


@pytest.mark.parametrize("name", commands())
def test_every_option_is_documented(name):
    text = page("commands.md")
    assert f"`{name}" in text
    for param in bayesdec.get_command(None, name).params:
        assert param.param_type_name == "argument" or any(o in text for o in param.opts)


def test_every_limit_is_in_the_table():
    modules = map(
        import_module, (m.name for m in walk_packages(bayesdec_cli.__path__, "bayesdec_cli."))
    )
    limits = {v for module in modules for v in vars(module).values() if isinstance(v, Limit)}
    listed = re.findall(r"\| ([^|]+) \| ([\d,]+) \|$", page("limits.md"), re.MULTILINE)
    assert set(listed) == {(limit.what, f"{limit.most:,}") for limit in limits}
