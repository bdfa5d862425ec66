"""The `correlation` key, and a `multi_normal` with its `mean` and `covariance`.

Both are read as pairs of names with their correlations. The parts of a `multi_normal` are normal,
so as parameters they need nothing more. As a prior they become a chain, each normal given those
before it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bayesdec_cli.core.algebra import call, simplified, term_of
from bayesdec_cli.core.errors import Faults, Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, Term
from bayesdec_cli.core.names import Names
from bayesdec_cli.distributions.base import POSITIVE
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.formula import Formula, SampleColumn, Stated
from bayesdec_cli.formats.expressions import Scope, require_name
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    declare,
    implied,
)
from bayesdec_cli.model.correlation import CORRELATED, Copula, Pair, copulas
from bayesdec_cli.model.parameters import Parameter, Parameters

_TRIPLES = "write correlation: [[price, cost, 0.6]]"
# The two triangles of a matrix that was printed to six digits differ by less than this share.
_SYMMETRIC = 1e-5


def read_correlation(
    node: YamlNode, scope: Scope, parameters: Parameters, nodes: Sequence[str]
) -> tuple[Parameters, list[Pair]]:
    """The parameters with their correlations, and those between the `nodes` of a diagram."""
    nodes = [name for name in nodes if name not in parameters.names]
    names = Names("parameter or node" if nodes else "parameter", [*parameters.declared, *nodes])
    declared, between_nodes = dict(parameters.declared), []
    seen = {frozenset(pair[:2]) for one in declared.values() for pair in one.correlations}
    faults = Faults()
    for one, other, cell in _triples(node):
        with faults:
            first, second = (_correlated(name, names, declared) for name in (one, other))
            if first == second:
                raise ProblemError(f"'{first}' is correlated with itself", other)
            if (first in declared) != (second in declared):
                hint = "make both parameters, or both chance nodes"
                raise ProblemError("a parameter cannot be correlated with a node", one, hint)
            if {first, second} in seen:
                raise ProblemError(f"'{first}' and '{second}' have a correlation already", one)
            seen.add(frozenset((first, second)))
            pair = Pair(first, second, scope.number(cell), cell)
            if first in declared:
                own = (*declared[first].correlations, pair)
                declared[first] = replace(declared[first], correlations=own)
            else:
                between_nodes.append(pair)
    faults.check()
    correlated = replace(parameters, declared=declared)
    for copula in (*correlated.copulas, *copulas(between_nodes, nodes)):
        copula.matrix(correlated.resolve())
    return correlated, between_nodes


def _triples(node: YamlNode) -> Iterator[Sequence[YamlNode]]:
    if not isinstance(node, YamlList):
        raise node.expected("a list of pairs with their correlations", _TRIPLES)
    alone = node.items and all(isinstance(item, Scalar) for item in node.items)
    for triple in [node] if alone else node.items:
        if not isinstance(triple, YamlList) or len(triple.items) != 3:
            raise ProblemError("expected two names and their correlation", triple, _TRIPLES)
        yield triple.items


def _correlated(node: YamlNode, names: Names, declared: Mapping[str, Parameter]) -> str:
    text = node.as_scalar().text
    if text not in names and (part := next((n for n in names if n.startswith(f"{text}.")), None)):
        raise ProblemError(f"'{text}' has several parts", node, f"name one, such as {part}")
    if text not in names and not (hint := names.suggestion(text)).startswith("did you mean"):
        hint = "correlation joins parameters, or a diagram's continuous nodes without parents"
        raise ProblemError(f"unknown {names.what} '{text}'", node, hint)
    name = names.spelling(text, node)
    if name in declared and declared[name].distribution is None:
        raise ProblemError(f"'{name}' has no distribution, so it cannot be correlated", node)
    if name in declared and isinstance(declared[name].distribution, SampleColumn):
        hint = "its rows say what it goes with; another distribution may name it"
        raise ProblemError(f"'{name}' is in 'draws', so it cannot be correlated", node, hint)
    if name in declared and declared[name].part is not None:
        raise ProblemError(f"'{name}' is a part of a Dirichlet, which cannot be correlated", node)
    return name


class MultiNormal(NamedTuple):
    """The parts by their full names, with their means and sds. One whose sd is 0 is in no pair."""

    means: dict[str, Number]
    sds: dict[str, Number]
    pairs: list[Pair]
    place: Place

    def parameters(self, key: Scalar, description: str | None) -> dict[str, Parameter]:
        found = {}
        for name, mean in self.means.items():
            if self.sds[name] == 0.0:
                found[name] = Parameter(mean, key, description=description)
                continue
            formula = self._normal(term_of(mean), term_of(self.sds[name]), name)
            pairs = tuple(pair for pair in self.pairs if pair.first == name)
            found[name] = Parameter(None, key, None, formula, None, description, key.text, pairs)
        return found

    def chain(self) -> dict[str, Formula]:
        """Each part's distribution given those before it."""
        copula, found = Copula(tuple(self.means), tuple(self.pairs)), {}
        for name, (*slopes, spread) in zip(copula.names, copula.regressions(), strict=True):
            mean, sd = term_of(self.means[name]), term_of(self.sds[name])
            if 0.0 in (spread, sd):
                message = f"the covariance is singular: it leaves '{name}' no doubt of its own"
                hint = "a prior needs a density; leave that part out, and write it by the others"
                raise ProblemError(message, self.place, hint)
            for other, slope in zip(copula.names, slopes, strict=False):
                if slope != 0.0:
                    weight = _applied("/", _applied("*", slope, sd), term_of(self.sds[other]))
                    centre = term_of(self.means[other])
                    departure = other if centre == 0.0 else call("-", other, centre)
                    mean = call("+", mean, call("*", weight, departure))
            found[name] = self._normal(mean, _applied("*", sd, spread), name)
        return found

    def _normal(self, mean: Term, sd: Term, name: str) -> Formula:
        text = "normal, as a part of a multi_normal"
        if isinstance(mean, float) and isinstance(sd, float):
            text = f"normal({mean:.7g}, {sd:.7g})"
        arguments = {key: _number(x, text, self.place) for key, x in (("mean", mean), ("sd", sd))}
        stated = [Stated(f"the sd of {name}", arguments["sd"], POSITIVE)]
        return Formula(Normal, arguments, text, self.place, stated=stated)


def multi_normal_parts(key: Scalar, node: YamlMapping) -> list[str]:
    """The full names of its parts, which are numbered from 1 where `mean` is a list."""
    mean = node.get("mean")
    if isinstance(mean, YamlList):
        keys = [implied(str(at), item) for at, item in enumerate(mean.items, 1)]
    elif isinstance(mean, YamlMapping):
        keys = mean.keys
    else:
        hint = "write mean: {shape: 0.37, cons: -5.5}, and covariance: [[0.002], [-0.006, 0.04]]"
        raise ProblemError(
            "a multi_normal needs a 'mean' for each of its parts", mean or node, hint
        )
    CORRELATED.check(len(keys), mean)
    names = [f"{key.text}.{part}" for part in declare("part", keys, mean)]
    for name, part in zip(names, keys, strict=True):
        require_name(implied(name, part), "a part", ("and", "or", "not"))
    return names


def read_multi_normal(key: Scalar, node: YamlMapping, scope: Scope) -> MultiNormal:
    names = multi_normal_parts(key, node)
    mean, covariance = node.get("mean"), node.get("covariance")
    assert mean is not None
    if covariance is None:
        hint = "give the whole matrix, its lower triangle, or the name of a file"
        raise ProblemError("a multi_normal needs a 'covariance'", node, hint)
    means = scope.numbers(mean.values if isinstance(mean, YamlMapping) else mean.as_list())
    parts = Names("part", [name[len(key.text) + 1 :] for name in names])
    entries, cells = read_covariance(covariance, parts, scope, f"{key.text}.")
    sds: list[Term] = []
    for at, part in enumerate(parts):
        if isinstance(variance := entries[at, at], float) and variance < 0:
            raise ProblemError(f"the variance of '{part}' is negative", cells[at, at])
        sds.append(_applied("sqrt", term_of(variance)))
    pairs = []
    for (i, j), entry in entries.items():
        if i != j and entry != 0.0:
            cell = cells.get((i, j)) or cells[j, i]
            if (scale := _applied("*", sds[i], sds[j])) == 0.0:
                raise ProblemError("a part with a variance of 0 has no covariance", cell)
            text = cell.as_scalar().text
            rho = _number(_applied("/", term_of(entry), scale), text, cell)
            pairs.append(Pair(names[j], names[i], rho, cell, _number(scale, text, cell)))
    for copula in copulas(pairs, names):
        if not copula.needs:
            copula.matrix({})
    numbers = [
        _number(sd, f"sqrt({cells[i, i].as_scalar().text})", cells[i, i])
        for i, sd in enumerate(sds)
    ]
    return MultiNormal(
        dict(zip(names, means, strict=True)),
        dict(zip(names, numbers, strict=True)),
        pairs,
        covariance,
    )


def read_covariance(
    node: YamlNode, parts: Names, scope: Scope, prefix: str = ""
) -> tuple[dict[tuple[int, int], Number], dict[tuple[int, int], YamlNode]]:
    """The lower triangle, and the cells as written. A label may have the `prefix`."""
    cells = _cells(node, parts, prefix)
    numbers = dict(zip(cells, scope.numbers(cells.values()), strict=True))
    return _symmetric(numbers, cells, parts), cells


def _cells(node: YamlNode, parts: Names, prefix: str) -> dict[tuple[int, int], YamlNode]:
    """By row and column: from rows by name, or from a list of whole or ever longer rows."""
    if isinstance(node, YamlMapping):

        def index(label: Scalar) -> int:
            return parts.index(label.text.removeprefix(prefix), label)

        return {
            (index(label), column): cell
            for label, row in node.pairs()
            for column, cell in (
                [(index(key), cell) for key, cell in row.pairs()]
                if isinstance(row, YamlMapping)
                else _row(row, index(label), parts)
            )
        }
    rows = node.as_list("a matrix: a list of rows, or the name of a file")
    if len(rows) != len(parts):
        raise ProblemError(
            f"the covariance has {len(rows)} rows for {len(parts)} {parts.what}s", node
        )
    return {(at, j): cell for at, row in enumerate(rows) for j, cell in _row(row, at, parts)}


def _row(row: YamlNode, at: int, parts: Names) -> list[tuple[int, YamlNode]]:
    cells = row.as_list("a row of the covariance")
    if len(cells) not in (at + 1, len(parts)):
        hint = f"it has {len(parts)} in the whole matrix, or {at + 1} in the lower triangle"
        raise ProblemError(f"the row of '{parts[at]}' has {len(cells)} numbers", row, hint)
    return list(enumerate(cells))


def _symmetric(
    numbers: dict[tuple[int, int], Number], cells: dict[tuple[int, int], YamlNode], parts: Names
) -> dict[tuple[int, int], Number]:
    """The lower triangle, from either one or from both."""
    found = {}
    for i in range(len(parts)):
        for j in range(i + 1):
            both = [numbers[cell] for cell in ((i, j), (j, i)) if cell in numbers]
            if not both:
                what = f"'{parts[i]}'" + (f" and '{parts[j]}'" if i != j else "")
                place = next(iter(cells.values()), None)
                raise ProblemError(f"the covariance has no entry for {what}", place)
            low, high = term_of(both[0]), term_of(both[-1])
            if isinstance(low, float) and isinstance(high, float):
                same = abs(low - high) <= _SYMMETRIC * abs(low)
            else:
                same = low == high
            if not same:
                texts = [cells[cell].as_scalar().text for cell in ((i, j), (j, i))]
                what = f"the covariance of '{parts[j]}' and '{parts[i]}'"
                message = f"{what} is both {texts[0]} and {texts[1]}"
                hint = (
                    "the matrix must be symmetric; or give only its lower triangle, with short rows"
                )
                raise ProblemError(message, cells[j, i], hint)
            found[i, j] = both[0]
    return found


def _applied(name: str, *arguments: Term) -> Term:
    return simplified(call(name, *arguments))


def _number(term: Term, text: str, place: Place) -> Number:
    return term if isinstance(term, float) else Expression(term, text, place)
