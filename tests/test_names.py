"""One name means one thing, so that a search for it finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

import bayesdec_cli

PACKAGE = Path(bayesdec_cli.__file__).parent
# An analysis has its function, its command and its implementations under one name.
ANALYSES = {*bayesdec_cli.__all__}
# Steps that every kind of problem carries out in its own way.
STEPS = {"read", "read_prior", "infer", "parts", "drawing", "network"}
STEPS |= {"evpi_of", "measures_of", "risk_profile"}


def repeated(kind, name_of):
    modules = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, kind) and (name := name_of(node.name)):
                modules[name].add(str(path.relative_to(PACKAGE)))
    return {name: found for name, found in modules.items() if len(found) > 1}


def test_no_two_classes_share_a_name():
    assert repeated(ast.ClassDef, lambda name: name.lstrip("_")) == {}


def test_only_the_same_step_of_different_kinds_shares_the_name_of_a_public_function():
    found = repeated(ast.FunctionDef, lambda name: "" if name.startswith("_") else name)
    assert found.keys() >= STEPS
    assert {name: found[name] for name in found.keys() - STEPS - ANALYSES} == {}
