"""Decision trees from SilverDecisions (silverdecisions.pl), which saves them as JSON.

Its rule says which of two payoffs count and how; that becomes our amounts and `criterion`. Its
variables become parameters, through `mathjs.py`.
"""

from collections import Counter
from typing import Any, TypeVar

import orjson

from bayesdec_cli.core.errors import Limit, Place, ProblemError, Source
from bayesdec_cli.core.expression import Call
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import NOISE
from bayesdec_cli.formats.foreign.draft import Draft, Namer, one_line
from bayesdec_cli.formats.foreign.mathjs import Translator, Variables
from bayesdec_cli.formats.grammar import parse_term, term_text

TREE_DEPTH = Limit("levels of a SilverDecisions tree", 150)

# Our key for the amounts, and our criterion, under each rule with one criterion.
_RULES = {
    "expected-value-maximization": ("payoff", None),
    "expected-value-minimization": ("loss", None),
    "maxi-min": ("payoff", "worst-case"),
    "maxi-max": ("payoff", "best-case"),
    "mini-max": ("loss", "worst-case"),
    "mini-min": ("loss", "best-case"),
}
_TWO_CRITERIA = ("max-min", "min-max", "max-max", "min-min")
_KINDS = Names("type of node", ["decision", "chance", "terminal"])

T = TypeVar("T")


def translate_tree(source: Source, wanted: int | None) -> Source:
    """The file as our YAML: all its trees, or the one that is `wanted`, counted from 1."""
    try:
        file = orjson.loads(source.text)
    except orjson.JSONDecodeError as error:
        place = Place(source, error.lineno, error.colno)
        raise ProblemError(f"not valid JSON: {error.msg}", place) from None
    draft = Draft(source.name)
    _SilverReader(draft).read(file, wanted)
    return draft.source()


class _SilverReader:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.translator = Translator(draft)
        self.unnamed: Counter[str] = Counter()
        self.has_amounts = False
        # For each criterion that counts: our key for it, and the factor that it takes.
        self.amounts: dict[int, tuple[str, str | None]] = {}

    def field(self, holder: object, key: str, empty: T) -> T:
        """The value at `key`, which must be of the same type as `empty`."""
        value = holder.get(key) if isinstance(holder, dict) else holder
        if not isinstance(holder, dict) or not isinstance(value, type(empty) | None):
            raise ProblemError(f"'{key}' is not as SilverDecisions saves it", self.draft.place)
        return empty if value is None else value

    def variables(self, holder: Any, outer: Variables) -> Variables:
        code = self.field(holder, "code", "")
        return self.translator.run(code, self.field(holder, "expressionScope", {}), outer)

    def read(self, file: Any, wanted: int | None) -> None:
        draft = self.draft
        data: dict[str, Any] = self.field(file, "data", {}) or file
        trees: list[Any] = self.field(data, "trees", [])
        if (wanted or 1) > len(trees):
            raise ProblemError(f"no tree {wanted or 1}: the file has {len(trees)}", draft.place)
        draft.describe(self.field(file, "title", ""), self.field(file, "description", ""))
        scope = self.variables(data, {})
        self.read_rule(file, data, scope)
        chosen = trees[wanted - 1 : wanted] if wanted else trees
        first, *others = [self.node(tree, scope, 1) for tree in chosen]
        self.read_ranges(file, scope)
        if self.translator.parameters:
            draft.keys["parameters"] = self.translator.parameters
        draft.keys["tree"] = first
        if others:
            draft.remark(
                f"the file has {len(trees)} trees: the first is solved and the others are kept "
                "under 'subtrees'; 'convert --tree N' takes one alone"
            )
            draft.keys["subtrees"] = {f"tree {at}": tree for at, tree in enumerate(others, 2)}

    def read_rule(self, file: Any, data: Any, scope: Variables) -> None:
        rules = Names("rule", [*_RULES, *_TWO_CRITERIA])
        rule = rules.spelling(self.field(file, "rule", "") or rules[0], self.draft.place)
        if rule in _RULES:
            key, criterion = _RULES[rule]
            self.amounts[int(file.get("viewMode") == "criterion2")] = key, None
            if criterion:
                self.draft.keys["criterion"] = criterion
            return
        saved = data.get("defaultCriterion1Weight")
        weight = "1" if saved is None else str(saved).strip()
        first_gains, second_gains = (word == "max" for word in rule.split("-"))
        if weight == "Infinity":
            self.amounts[0] = "payoff", None if first_gains else "-"
            return
        weight = self.translator.text(weight, scope)
        if second_gains and not first_gains:
            self.amounts = {0: ("cost", None if weight == "1" else weight), 1: ("effect", None)}
            weight = "1"
        else:
            self.amounts[0] = "effect", None if first_gains else "-"
            self.amounts[1] = "payoff" if second_gains else "cost", None
        self.draft.keys["willingness_to_pay"] = weight
        names: list[Any] = self.field(data, "payoffNames", [])
        for at, name in enumerate(names[:2]):
            if name and str(name).lower() != self.amounts[at][0]:
                self.draft.remark(f"criterion {at + 1}, '{name}', is the {self.amounts[at][0]}")

    def read_ranges(self, file: Any, scope: Variables) -> None:
        jobs: dict[str, Any] = self.field(file, "sensitivityAnalysis", {})
        job: dict[str, Any] = self.field(jobs, "sensitivity-analysis", {})
        variables: list[Any] = self.field(job, "variables", [])
        parameters = self.translator.parameters
        for variable in variables:
            name = scope.get(self.field(variable, "name", ""))
            ends = [variable.get("min"), variable.get("max")]
            if isinstance(name, str) and all(type(end) in (int, float) for end in ends):
                parameters[name] = {"value": parameters[name], "range": [*map(repr, sorted(ends))]}

    def node(self, node: Any, outer: Variables, depth: int) -> dict[str, Any]:
        TREE_DEPTH.check(depth, self.draft.place)
        kind = _KINDS.spelling(self.field(node, "type", ""), self.draft.place)
        edges: list[Any] = self.field(node, "childEdges", [])
        name = one_line(str(node.get("name") or ""))
        if kind == "terminal" and not edges:
            return {"description": name} if name else {}
        if kind == "terminal" or not edges:
            message = f"the {kind} node '{name}' has {len(edges)} branches, and cannot be read"
            raise ProblemError(message, self.draft.place)
        if not name:
            self.unnamed[kind] += 1
            name = f"{kind} {self.unnamed[kind]}"
        scope = self.variables(node, outer)
        what = "option" if kind == "decision" else "outcome"
        children: list[Any] = [self.field(edge, "childNode", {}) for edge in edges]
        chances = self.probabilities(edges, scope) if kind == "chance" else [{}] * len(edges)
        namer = Namer()
        branches = {}
        for at, (edge, child, chance) in enumerate(zip(edges, children, chances, strict=True), 1):
            amounts, below = self.edge_amounts(edge, scope), self.node(child, scope, depth + 1)
            texts = [
                part["description"] for part in (below, amounts, chance) if "description" in part
            ]
            about = {"description": "; ".join(texts)} if texts else {}
            label = one_line(str(edge.get("name") or "")) or f"{what} {at}"
            branches[namer(label)] = chance | amounts | below | about
        return {kind: name, f"{what}s": branches}

    def probabilities(self, edges: list[Any], scope: Variables) -> list[dict[str, str]]:
        """Each `#` is an equal share of what the others leave."""
        written = [str(edge.get("probability")).strip() for edge in edges]
        stated = {at: self.translator.text(p, scope) for at, p in enumerate(written) if p != "#"}
        shares = len(edges) - len(stated)
        if "criterion" in self.draft.keys:
            known = [self.translator.value(written[at], scope) for at in stated]
            if min([*known, *[1 - sum(known)] * shares]) <= NOISE:
                return self.all_possible(written)
        share = "rest"
        if shares > 1:
            left = " - ".join(["1", *(term_text(parse_term(p), 6) for p in stated.values())])
            share = f"({left}) / {shares}" if stated else f"1/{shares}"
        return [{"p": stated.get(at, share)} for at in range(len(edges))]

    def all_possible(self, written: list[str]) -> list[dict[str, str]]:
        """A best or worst case of SilverDecisions counts impossible outcomes; ours does not."""
        self.draft.remark(
            "the file's rule counts outcomes of probability 0, so a node that has one gets equal "
            "probabilities, and keeps its own as descriptions"
        )
        return [
            {"p": f"1/{len(written)}", "description": one_line(f"probability {p}")} for p in written
        ]

    def edge_amounts(self, edge: Any, scope: Variables) -> dict[str, str]:
        payoffs = edge.get("payoff")
        found = {}
        for at, written in enumerate(payoffs if isinstance(payoffs, list) else [payoffs]):
            if str(written).strip() in ("0", "", "None"):
                continue
            if at not in self.amounts:
                self.draft.remark(f"criterion {at + 1} does not count under the file's rule")
                found["description"] = one_line(f"criterion {at + 1} is {written}")
                continue
            key, factor = self.amounts[at]
            text = self.translator.text(written, scope)
            if factor == "-":
                text = term_text(Call("negate", (parse_term(text),)))
            elif factor:
                text = term_text(Call("*", (parse_term(factor), parse_term(text))))
            found[key] = text
        # A tree of zeros must still say whether it maximises.
        if not self.has_amounts:
            found.setdefault(next(iter(self.amounts.values()))[0], "0")
        self.has_amounts = True
        return found
