"""When the parameters' means may stand for their distributions, exactly.

A policy's expected loss is a sum over paths of products of probabilities and an amount. If each
factor is affine in each of some independent parameters, and no parameter is in two factors of one
product, the sum is multilinear, and E f(X) = f(E X) for every policy. So is the probability of
any evidence. The tests here read the formulas; they are sufficient, and never sample the value.
"""

import math
from collections.abc import Iterable

from bayesdec_cli.analyses.samples import JointSampler, utility_names
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, degree, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import SEED

# Rows of probabilities are tried at so many draws: impossible ones would be left out of a mean.
_TRIALS = 4096


class _NotMultilinear(Exception):
    pass


def exact_means(problem: Problem, sampler: JointSampler) -> dict[str, float] | None:
    """The means, if solving at them gives the average over the distributions."""
    marginals = sampler.marginals()
    if marginals is None or not all(math.isfinite(mean) for mean, _ in marginals.values()):
        return None
    factors = _Factors(problem, sampler)
    try:
        factors.check()
    except (_NotMultilinear, ProblemError):
        return None
    return {name: mean for name, (mean, _) in marginals.items()}


def _product(*factors: frozenset[str]) -> frozenset[str]:
    together = frozenset[str]().union(*factors)
    if len(together) < sum(map(len, factors)):
        raise _NotMultilinear
    return together


class _Factors:
    """A factor is known by the uncertain parameters in it, a Dirichlet counting as one."""

    def __init__(self, problem: Problem, sampler: JointSampler) -> None:
        self._problem, self._sampler = problem, sampler
        self._rows: dict[tuple[object, ...], ProbabilityRow] = {}
        self._within = {n: frozenset([w]) for w, names in sampler.wholes.items() for n in names}
        self._curved: set[str] = set()
        for name in problem.parameters.order:
            if name not in self._within:
                value = problem.parameters.declared[name].value
                self._within[name] = self._named(names_of(value))
                if not self._is_affine(value):
                    self._curved.add(name)

    def check(self) -> None:
        problem = self._problem
        self._certain(utility_names(problem))
        if isinstance(problem, Table):
            whole = self._table(problem)
        elif isinstance(problem, Tree):
            whole = self._tree(problem)
        elif isinstance(problem, Diagram):
            whole = self._diagram(problem)
        elif isinstance(problem, Statistical):
            whole = self._statistical(problem)
        else:
            raise _NotMultilinear
        _product(whole, self._amounts([problem.willingness_to_pay]))
        if whole and problem.criterion != "mean":
            raise _NotMultilinear
        if self._rows:
            values = problem.parameters.resolve(self._sampler.draw(_TRIALS, [SEED]))
            for row in self._rows.values():
                row.bind(values)

    def _named(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset[str]().union(*(self._within.get(name, ()) for name in names))

    def _certain(self, names: Iterable[str]) -> None:
        if self._named(names):
            raise _NotMultilinear

    def _is_affine(self, number: object) -> bool:
        if not isinstance(number, Expression):
            return True
        names = number.names
        return names.isdisjoint(self._curved) and all(
            degree(number.term, [n for n in names if whole in self._within.get(n, ())]) <= 1
            for whole in self._named(names)
        )

    def _affine(self, numbers: Iterable[object]) -> frozenset[str]:
        formulas = [number for number in numbers if isinstance(number, Expression)]
        if not all(map(self._is_affine, formulas)):
            raise _NotMultilinear
        return self._named(names_of(*formulas))

    def _amounts(self, numbers: Iterable[object]) -> frozenset[str]:
        """A utility bends every amount, though not the probabilities."""
        found = self._affine(numbers)
        if found and self._problem.utility is not None:
            raise _NotMultilinear
        return found

    def _chances(self, rows: Iterable[object]) -> frozenset[str]:
        """Of the rows of one chance node, only one of which is on any path."""
        found = frozenset[str]()
        for row in rows:
            if not isinstance(row, ProbabilityRow):
                raise _NotMultilinear
            if own := self._affine(row.cells):
                cells = (c.term if isinstance(c, Expression) else c for c in row.cells)
                self._rows[tuple(cells)] = row
                found |= own
        return found

    def _table(self, table: Table) -> frozenset[str]:
        self._certain(names_of(*(n for state in table.state_values for n in state.values())))
        chances = [self._chances([table.prior])]
        for experiment in table.experiments:
            if experiment.counts is not None:
                self._certain(experiment.counts.formula.names)
            else:
                repeats = min(experiment.max_repeats, table.max_experiments, 2)
                chances += [self._chances(experiment.likelihood)] * repeats
        amounts = [number for row in table.amounts for number in row]
        return _product(*chances, self._amounts([*amounts, *(e.cost for e in table.experiments)]))

    def _tree(self, tree: Tree) -> frozenset[str]:
        below: dict[int | None, frozenset[str]] = {None: frozenset()}
        for at in tree.order:
            node, after = tree.nodes[at], frozenset[str]()
            for branch in node.branches:
                settings = branch.settings or {}
                self._certain([*settings, *names_of(*settings.values())])
                after |= self._amounts(branch.amounts.values()) | below[branch.to]
            self._certain(node.distribution.names if node.distribution else ())
            self._certain(node.cohort.names if node.cohort else ())
            below[at] = _product(
                self._chances([node.p] * isinstance(node.p, ProbabilityRow)), after
            )
        return below[0]

    def _diagram(self, diagram: Diagram) -> frozenset[str]:
        chances, amounts = [], []
        for node in diagram.nodes:
            if node.distributed:
                self._certain(node.names)
            elif node.kind == "value":
                amounts += node.cells
            elif node.names:
                chances.append(self._chances(entry.cell for entry in node.entries["p"]))
        return _product(*chances, self._amounts(amounts))

    def _statistical(self, problem: Statistical) -> frozenset[str]:
        self._certain(problem.inputs)
        amounts: list[object] = [*(problem.actions or {}).values()]
        if estimate := problem.estimate:
            self._certain(estimate.of.names)
            amounts.append(estimate.loss)
        if test := problem.test:
            self._certain(names_of(test.h0, test.h1, test.p))
            amounts += [test.wrong_reject, test.wrong_accept]
        if sampling := problem.sampling:
            self._certain(names_of(sampling.most, sampling.size))
            amounts.append(sampling.cost)
        return self._amounts(amounts)
