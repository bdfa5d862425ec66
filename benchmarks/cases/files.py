"""Reading files, ours and other programs', and the commands that work on whole files."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from case import PROBLEMS, Case, Family, Refusal, write


def many_files(count: int, folder: Path) -> Path:
    """Small tables and trees, each with one expectation."""
    for at in range(count):
        name = ("wildcatter", "used-car", "party", "patient")[at % 4]
        write(folder, (PROBLEMS / f"{name}.yaml").read_text(encoding="utf-8"), f"{at}.yaml")
    return folder


def _chain(length: int) -> list[tuple[str, str, list[str], str]]:
    """Each node's name, kind, parents and table: hidden stages, the last of which is bet on."""
    rng = np.random.default_rng(3)

    def rows(count: int) -> str:
        return " ".join(map(repr, rng.dirichlet(np.ones(3), count).ravel().tolist()))

    stages = [(f"s{at}", "nature", [f"s{at - 1}"], rows(3)) for at in range(1, length)]
    return [
        ("s0", "nature", [], rows(1)),
        *stages,
        ("bet", "decision", ["s0"], ""),
        ("gain", "utility", ["bet", f"s{length - 1}"], "9 0 0 0 8 0 0 0 7"),
    ]


def bifxml(length: int, folder: Path) -> Path:
    variables, definitions = [], []
    for name, kind, parents, table in _chain(length):
        outcomes = "".join(f"<OUTCOME>{o}</OUTCOME>" for o in ("0" if kind == "utility" else "abc"))
        variables.append(f'<VARIABLE TYPE="{kind}"><NAME>{name}</NAME>{outcomes}</VARIABLE>')
        given = "".join(f"<GIVEN>{parent}</GIVEN>" for parent in parents)
        numbers = f"<TABLE>{table}</TABLE>" if table else ""
        definitions.append(f"<DEFINITION><FOR>{name}</FOR>{given}{numbers}</DEFINITION>")
    body = "\n".join([*variables, *definitions])
    return write(folder, f'<BIF VERSION="0.3"><NETWORK>\n{body}\n</NETWORK></BIF>', "chain.bifxml")


def xdsl(length: int, folder: Path) -> Path:
    tags = {"nature": ("cpt", "probabilities"), "utility": ("utility", "utilities")}
    nodes = []
    for name, kind, parents, table in _chain(length):
        tag, holder = tags.get(kind, (kind, ""))
        states = "" if kind == "utility" else "".join(f'<state id="{o}"/>' for o in "abc")
        numbers = f"<{holder}>{table}</{holder}>" if table else ""
        above = f"<parents>{' '.join(parents)}</parents>"
        nodes.append(f'<{tag} id="{name}">{states}{above}{numbers}</{tag}>')
    return write(folder, "<smile><nodes>\n" + "\n".join(nodes) + "\n</nodes></smile>", "chain.xdsl")


def _silver(root: dict, folder: Path, code: str = "") -> Path:
    saved = {"SilverDecisions": "1.2.0", "data": {"code": code, "trees": [root]}}
    return write(folder, json.dumps(saved), "tree.json")


def _node(kind: str, children: list[dict], payoffs: list[object]) -> dict:
    edges = [
        {"name": f"b{at}", "probability": "#", "payoff": [payoff, 0], "childNode": child}
        for at, (child, payoff) in enumerate(zip(children, payoffs, strict=True))
    ]
    return {"type": kind, "childEdges": edges}


_END = {"type": "terminal"}


def silver(leaves: int, folder: Path) -> Path:
    rng = np.random.default_rng(4)

    def grow(below: int, kind: str, other: str) -> dict:
        if below == 1:
            return _END
        children = [grow(below // 10, other, kind) for _ in range(10)]
        return _node(kind, children, rng.integers(-99, 99, 10).tolist())

    return _silver(grow(leaves, "decision", "chance"), folder)


def deep_silver(folder: Path) -> Path:
    node = _END
    for _ in range(150):
        node = _node("decision", [node, _END], [1, 2])
    return _silver(node, folder)


def doubling_functions(folder: Path) -> Path:
    code = "f0(x) = x + 1\n" + "".join(f"f{n + 1}(x) = f{n}(x) + f{n}(x)\n" for n in range(40))
    return _silver(_node("decision", [_END, _END], ["f40(1)", 0]), folder, code)


def huge(folder: Path) -> Path:
    with (path := folder / "problem.yaml").open("wb") as file:
        file.truncate(128_000_001)
    return path


def with_amount(amount: str) -> partial[Path]:
    return partial(write, text=f"tree: {{decision: d, options: {{a: {{loss: {amount}}}}}}}")


_ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
_IMPORTED = ("convert", "solve")


def many_causes(folder: Path) -> Path:
    states, names = '<state id="y"/><state id="n"/>', [f"c{at}" for at in range(40)]
    causes = "".join(f'<decision id="{name}">{states}</decision>' for name in names)
    effect = f'<noisymax id="e">{states}<parents>{" ".join(names)}</parents></noisymax>'
    return write(folder, f"<smile><nodes>{causes}{effect}</nodes></smile>", "causes.xdsl")


CASES = [Case("check 1,000 files", partial(many_files, 1000), "check", floors=10)]

FAMILIES = [
    Family("files in a folder", many_files, 10, 300, ("check",)),
    Family("BIFXML, nodes", bifxml, 10, 300, _IMPORTED),
    Family("GeNIe XDSL, nodes", xdsl, 10, 300, _IMPORTED),
    Family("SilverDecisions, leaves", silver, 10, 10_000, _IMPORTED),
]

REFUSALS = [
    Refusal("bytes in a problem file", huge),
    Refusal("levels of nesting in YAML", partial(write, text="title: " + "[" * 10**6)),
    Refusal("values that YAML aliases repeat", partial(write, text=_ALIASES)),
    Refusal("characters in an expression", with_amount("1+" * 10**6 + "1")),
    Refusal("levels of brackets and operators in an expression", with_amount("(" * 19_000)),
    Refusal("levels of nesting in XML", partial(write, text="<bif>" * 10**6, name="deep.xml")),
    Refusal("levels of a SilverDecisions tree", deep_silver),
    Refusal("terms in an expression, with its functions written out", doubling_functions),
    Refusal("numbers in the table of a noisy-MAX node or of a formula in XDSL", many_causes),
]
