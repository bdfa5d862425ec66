"""Correlated chance nodes, as a chain of conditional distributions.

Under a Gaussian copula, a node's normal score given those of others is normal, with a mean that is
linear in theirs. So each node takes the earlier ones of its group as parents. Evidence, decisions
that see a node, and the value of information then need nothing more.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.errors import Faults, Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, Term
from bayesdec_cli.distributions.derived import CopulaConditional
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.queries import distribution_call
from bayesdec_cli.kinds.diagram.model import Diagram, DiagramNode, Entry
from bayesdec_cli.model.correlation import copulas
from bayesdec_cli.policy.continuous.discretise import Sure


def correlated(problem: Diagram) -> Diagram:
    """The diagram as it was read, with its `correlation` worked into its nodes."""
    marginals, faults = dict[str, Formula](), Faults()
    for pair in problem.correlation:
        for name in {pair.first, pair.second} - marginals.keys():
            with faults:
                marginals[name] = _marginal(problem.nodes[problem.names.index(name)], pair.place)
    faults.check()
    return chained(replace(problem, marginals=marginals))


def uncorrelated(problem: Diagram) -> Diagram:
    """With the correlated nodes as they were written."""
    nodes = [
        replace(node, parents=(), entries={"chance": [Entry((), problem.marginals[node.name])]})
        if node.name in problem.marginals
        else node
        for node in problem.nodes
    ]
    return replace(problem, nodes=nodes, correlation=(), marginals={})


def _marginal(node: DiagramNode, place: Place) -> Formula:
    formula: Formula | None = node.cells[0] if node.distributed else None
    if formula is None or formula.discrete or issubclass(formula.family, Sure):
        hint = "to tie outcomes to another node, give them probabilities that depend on it"
        message = f"'{node.name}' has no continuous distribution, so it cannot be correlated"
        raise ProblemError(message, place, hint)
    if node.parents:
        hint = "correlate nodes without parents, and make this one a formula in those"
        raise ProblemError(f"'{node.name}' has parents, so it cannot be correlated", place, hint)
    return formula


def chained(problem: Diagram, given: Collection[str] = ()) -> Diagram:
    """With each correlated node given those before it. Every order has the same joint distribution.

    Points serve best where the nodes that are `given` come first, and then those that are seen.
    """
    index, marginals, nodes = problem.names.index, problem.marginals, [*problem.nodes]
    known, never = {*map(problem.names.find, given)}, len(problem.decisions)
    ranked = sorted(
        map(index, marginals), key=lambda v: (v not in known, problem.stages.get(v, never), v)
    )
    for copula in copulas(problem.correlation, [nodes[at].name for at in ranked]):
        for name, (*slopes, spread) in zip(copula.names, copula.regressions(), strict=True):
            formula = marginals[name]
            earlier = {
                n: slope for n, slope in zip(copula.names, slopes, strict=False) if slope != 0.0
            }
            if earlier:
                terms = (
                    call("*", b, distribution_call("score", marginals[n], n))
                    for n, b in earlier.items()
                )
                centre = reduce(lambda a, b: call("+", a, b), terms)
                numbers = (_number(term, formula) for term in (centre, spread))
                formula = CopulaConditional.formula(formula, *numbers, text=formula.text)
            parents = tuple(map(index, earlier))
            entries = {"chance": [Entry((), formula, parents)]}
            nodes[index(name)] = replace(nodes[index(name)], parents=parents, entries=entries)
    order = [*ranked, *(at for at in problem.order if at not in ranked)]
    return replace(problem, nodes=nodes, order=order)


def _number(term: Term, formula: Formula) -> Number:
    return term if isinstance(term, float) else Expression(term, formula.text, formula.place)
