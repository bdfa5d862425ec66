"""Reading files, and the commands that work on whole files."""

from functools import partial
from pathlib import Path

from case import PROBLEMS, Case, Family, Refusal, write


def many_files(count: int, folder: Path) -> Path:
    """Small tables and trees, each with one expectation."""
    for at in range(count):
        name = ("wildcatter", "used-car", "party", "patient")[at % 4]
        write(folder, (PROBLEMS / f"{name}.yaml").read_text(encoding="utf-8"), f"{at}.yaml")
    return folder


CASES = [Case("check 1,000 files", partial(many_files, 1000), "check", floors=10)]

FAMILIES = [Family("files in a folder", many_files, 10, 1000, ("check",))]

REFUSALS = [
    Refusal("levels of nesting in YAML", partial(write, text="title: " + "[" * 1001 + "]" * 1001)),
]
