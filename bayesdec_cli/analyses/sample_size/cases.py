"""Preposterior analysis for a batch of parameter values, as sweeps and draws need it.

For each case this gives the expected losses of acting now and of sampling, in one of three ways:

- The case takes its own best plan, found as in `solve` but with rougher quadrature. Cases that
  differ only in the cost share their Bayes risks.
- The case follows a given plan. A plan is too large to keep as an array of choices, so a policy
  holds the parameters' values for which that plan is best, and the plan is found again from them.
- All cases follow one *pooled* plan: the Bayes plan under the mixture of their priors, found on the
  union of their grids. It is kept here, and a policy holds its number.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import ParametricSolver, experiment_at, losses_now
from bayesdec_cli.analyses.sample_size.grid import WeightedStates
from bayesdec_cli.analyses.sample_size.improper import InvariantRisk, estimates_without_prior
from bayesdec_cli.analyses.sample_size.optimal_size import BestPlan, Planner, sampling_pays
from bayesdec_cli.analyses.sample_size.preposterior import FixedPlan, OneSample
from bayesdec_cli.analyses.sample_size.terminal_loss import bayes_action
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import degree, names_of
from bayesdec_cli.core.progress import track
from bayesdec_cli.inference.parametric.model import SAMPLE
from bayesdec_cli.policy.choice import Chooser, Numbers, pick
from bayesdec_cli.policy.model import SEED, Evaluation, even_parts

# Parameters, each with its value.
Case: TypeAlias = tuple[tuple[str, float], ...]
# The parameters' values in a case, and those for which the plan that it follows was made.
_Following: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]
# For each case: the loss of its plan, that of acting now, and the best fixed size.
_Figures: TypeAlias = tuple[Value, Value, Value]

_PLAN = Numbers("plan")
# The name under which a policy holds the number of a pooled plan, from 1; or 0 for any other.
_POOL = " pool"
# A pooled plan is made for a stratified sample of so many cases.
_POOLED_CASES = 48
# Cases that follow one plan, or share one lattice of totals, in a single pass.
_AT_ONCE = 128
# So many planners and plans are kept. A planner may hold a million draws.
_PLANNERS, _PLANS = 4, 32


class PlanEvaluator:
    """`Model.evaluate` for a problem with sampling, with the plans that it has made."""

    def __init__(self, model: ParametricSolver) -> None:
        self.model, self.problem = model, model.problem
        self._names = [*self.problem.parameters.declared, _POOL]
        self._planner = lru_cache(_PLANNERS)(self._make_planner)
        self._best = lru_cache(_PLANS)(self._make_best)
        # Searches come back to the same cases, and a plan that was just made is followed next.
        self._figures: dict[_Following, Array] = {}
        self._pools: list[tuple[Planner, BestPlan]] = []
        self._pooled_rule = lru_cache(1)(self._rule_of)

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        problem = self.problem
        if self.model.given:
            hint = "put what has been seen under 'data'"
            raise ProblemError("only solve takes --given for a problem with sampling", hint=hint)
        count, values = batch_size(fixed), problem.bind(fixed)
        sampling = self._planner(()).sampling
        cases = np.array(
            [np.broadcast_to(values.get(name, 0.0), count) for name in self._names], float
        )
        # Acting now comes first, as it can tell which cases the data rule out.
        now = losses_now(self.model, fixed)
        plans = chooser.follows.get(_PLAN)
        if plans is None:
            plans = self._pool(cases, chooser) if chooser.pooled else cases
        chooser.made[_PLAN] = plans
        sampled, rough, sizes = self._figures_of(cases, np.broadcast_to(plans, cases.shape))
        acting = np.where(np.isnan(now.losses), np.inf, now.losses)
        least = acting.min(axis=0)
        if not problem.estimate:
            # What the states get wrong about acting now, they get wrong about sampling too.
            sampled = sampled + least - rough
        options: tuple[str, ...] = (SAMPLE,)
        scores = losses = sampled[None]
        # A size that is fixed is taken; otherwise sampling must gain more than rounding could.
        if sampling.size is None and np.isfinite(acting).any():
            options = (*(name or "estimate" for name in now.options), SAMPLE)
            score = np.where(
                sampling_pays(sampled, least, sampling.cost), sampled, np.maximum(sampled, least)
            )
            scores, losses = np.vstack([acting, score]), np.vstack([acting, sampled])
        choice = np.broadcast_to(chooser.choose("action", scores), count)
        quantities = dict(now.quantities or {})
        if sampling.size is None:
            path = "best_fixed.sample_size" if sampling.sequential else "sample_size"
            quantities[path] = np.where(choice == len(options) - 1, sizes, 0)
        loss = pick(choice, losses)
        return Evaluation(
            options, losses, choice, loss, quantities=quantities, log_evidence=now.log_evidence
        )

    def _figures_of(self, cases: Array, plans: Array) -> Array:
        """[figure, case], where the `cases` keep to the `plans`, both [parameter, case]."""
        names, sequential = self._names, self._planner(()).sampling.sequential
        pairs = list(zip(map(tuple, cases.T.tolist()), map(tuple, plans.T.tolist()), strict=True))
        groups: defaultdict[tuple[Case, Case], list[_Following]] = defaultdict(list)
        for case, plan in dict.fromkeys(pair for pair in pairs if pair not in self._figures):
            made_for = () if case == plan else tuple(zip(names, plan, strict=True))
            # The best fixed size takes a search of its own.
            common = self._shared_inputs if made_for or sequential else names
            held = _case_of(common, dict(zip(names, case, strict=True)))
            groups[made_for, held].append((case, plan))
        for (made_for, held), members in track(groups.items(), "Planning samples"):
            for part in even_parts(len(members), _AT_ONCE):
                columns = np.transpose([case for case, _ in members[part]])[..., None]
                batch = {n: x for n, x in zip(names, columns, strict=True) if n not in dict(held)}
                found = self._follow(made_for, held, batch) if made_for else self._plan(held, batch)
                table = np.empty((3, columns.shape[1]))
                table[0], table[1], table[2] = found
                self._figures.update(zip(members[part], table.T, strict=True))
        return np.transpose([self._figures[pair] for pair in pairs])

    @cached_property
    def _belief_inputs(self) -> frozenset[str]:
        """The parameters that bear on the beliefs, or on what is estimated or tested."""
        problem, test = self.problem, self.problem.test
        tested = names_of(test.h0, test.h1, test.p) if test else frozenset()
        return problem.inputs | names_of(*(problem.estimate or ())) | tested

    @cached_property
    def _risk_inputs(self) -> frozenset[str]:
        """The parameters on which the Bayes risks depend."""
        return self._belief_inputs | self._planner(()).experiment.named

    @cached_property
    def _shared_inputs(self) -> frozenset[str]:
        """Those that the cases of one batch must share. The others stay outside the features."""
        planner = self._planner(())
        sizes = names_of(planner.sampling.most, planner.sampling.size)
        if self.problem.estimate or not isinstance(planner.preposterior, OneSample):
            return self._risk_inputs | sizes
        return self._belief_inputs | names_of(*planner.experiment.actions.terms) | sizes

    @cached_property
    def _sd_inputs(self) -> frozenset[str]:
        """Those of a sequential plan's sd. Were they in doubt, the mean would not be sufficient."""
        planner = self._planner(())
        statistic = planner.experiment.statistics[0].formula
        measured = planner.sampling.sequential and not statistic.discrete
        return names_of(*[*statistic.arguments.values()][1:]) if measured else frozenset()

    def _make_planner(self, case: Case) -> Planner:
        values = self.problem.bind(dict(case))
        if estimates_without_prior(self.problem, values):
            preposterior = InvariantRisk(self.problem, values, SEED)
            return Planner(preposterior.experiment, preposterior=preposterior)
        return Planner(experiment_at(self.model, values))

    def _make_best(self, case: Case) -> tuple[Planner, BestPlan]:
        if pool := int(dict(case).get(_POOL, 0)):
            return self._pools[pool - 1]
        planner = self._planner(_case_of(self._risk_inputs, dict(case))).priced_at(dict(case))
        return planner, planner.best(thorough=False)

    def _plan(self, shared: Case, batch: Values) -> _Figures:
        """Where each case has its own best plan. The `batch` is of the other values, [case, 1]."""
        if batch_size(batch) == 1:
            # A plan that is made alone is kept whole, since other cases may follow it next.
            case = dict(shared) | {name: np.asarray(x).item() for name, x in batch.items()}
            best = self._best(tuple((name, case[name]) for name in self._names))[1]
            return best.loss, best.curve.risks[0], best.n
        plan = self._planner(shared).priced_at(batch).sequential(thorough=False)
        return plan.go_on, plan.fixed[:, 0], 1 + bayes_action(plan.fixed.T[1:])

    def _follow(self, made_for: Case, shared: Case, batch: Values) -> _Figures:
        """Where each case keeps to the plan that was `made_for` some values."""
        maker, best = self._best(made_for)
        # The states are finest where the maker's choice turns.
        typical = dict(made_for) | dict(shared)
        planner = self._planner(_case_of(self._risk_inputs, typical)).priced_at(
            {**typical, **batch}
        )
        risk, values, n = planner.preposterior, planner.values, best.n
        cost = planner.cost(np.array([n]))[..., 0]
        alike = all(np.all(values[name] == x) for name, x in made_for if name in self._risk_inputs)
        alike &= not maker.experiment.pooled
        if not isinstance(risk, OneSample) or (alike and not best.sequential):
            return risk.risk(n, risk.noisy) + cost, risk.risk(0), n
        now = risk.terminal(0).least(risk.means(0, np.zeros(1))[1], risk.known(0, 0.0, values))
        if best.sequential:
            sizes, x, _, share, choice = best.sequential.followed_in(risk)
            logs, means = best.sequential.means_in(risk, sizes, x)
            losses = risk.terminal(int(sizes[-1])).expected(
                choice, means, risk.known(sizes, x, values)
            )
            p = share * np.exp(logs - logs.max())
            return (losses + planner.cost(sizes)) @ p / p.sum(), now[..., 0], n
        if maker.experiment.pooled:
            plan = self._pooled_rule(maker, n)
        else:
            plan = self._rule_of(maker, n, risk.updater.landmarks(n))
        return risk.price(plan, False, values)[1].sum(axis=-1) + cost, now[..., 0], n

    @staticmethod
    def _rule_of(maker: Planner, n: int, marks: Array | None = None) -> FixedPlan:
        assert isinstance(maker.preposterior, OneSample)
        return maker.preposterior.bayes(n, False, marks)

    def _pool(self, cases: Array, chooser: Chooser) -> Array:
        """One plan for the equally likely `cases` [parameter, case], as a policy holds it.

        A sample says nothing of a parameter that only the losses name. Where those are affine in
        it, its mean can stand for it exactly. Otherwise only the actions of one sample on a grid
        can be pooled. Any other plan is that for the parameters' means, and the `chooser` is told
        that it forgot what else is known of them.
        """
        varied = np.ptp(cases, axis=1) > 0
        means = np.where(varied, cases.mean(axis=1), cases[:, 0])
        centre = dict(zip(self._names, means.tolist(), strict=True))
        try:
            planner = self._planner(_case_of(self._risk_inputs, centre))
        except ProblemError:
            # The mean of a count need not be one.
            centre = dict(zip(self._names, cases[:, 0].tolist(), strict=True))
            planner = self._planner(_case_of(self._risk_inputs, centre))
        columns = {name: cases[at, :, None] for at, name in enumerate(self._names) if varied[at]}
        risk, risky = planner.preposterior, [name for name in columns if name in self._risk_inputs]
        apart = (
            risk.estimating or planner.experiment.dependent or not self._sd_inputs.isdisjoint(risky)
        )
        affine = all(degree(loss.term, risky) <= 1 for loss in planner.experiment.losses.values())
        if apart or not isinstance(risk, OneSample):
            chooser.forgot |= bool(risky)
        elif not (affine and self._belief_inputs.isdisjoint(risky)):
            planner = self._mixture(planner, {name: columns[name][:, 0] for name in risky})
        planner = planner.priced_at(centre)
        planner.uncertain = columns
        self._pools.append((planner, planner.best(thorough=False)))
        return np.array([*{**centre, _POOL: len(self._pools)}.values()], float)[:, None]

    def _mixture(self, planner: Planner, columns: Mapping[str, Array]) -> Planner:
        """The planner whose states are those of all the cases, each with its own parameters."""
        centre, order = planner.experiment, np.lexsort([*columns.values()])
        ranks = (np.arange(_POOLED_CASES) + 0.5) / _POOLED_CASES * len(order)
        members = [
            experiment_at(
                self.model, self.problem.bind({n: float(x[at]) for n, x in columns.items()})
            )
            for at in order[ranks.astype(int)]
        ]
        # An unknown that is taken at its mean differs among the cases too.
        names = [n for n, x in centre.values.items() if any(m.values[n] != x for m in members)]
        pooled = replace(centre, pooled=tuple(names))
        # The grid for the largest size serves every smaller one.
        grids = [member.states(0, planner.most) for member in members]
        values = {n: np.concatenate([grid.values[n] for grid in grids]) for n in grids[0].values}
        counts = [len(grid.weights) for grid in grids]
        values |= {n: np.repeat([member.values[n] for member in members], counts) for n in names}
        states = WeightedStates(
            values, np.concatenate([grid.weights for grid in grids]) / len(grids)
        )
        return Planner(pooled, preposterior=OneSample(pooled, lambda _: states))


def _case_of(names: Collection[str], values: Values) -> Case:
    return tuple((name, float(value)) for name, value in values.items() if name in names)
