"""The rules of a table that no mixture of rules dominates, as `rules.admissibility` finds them.

Where they are too many and only some are asked for, those are the Bayes rules of random positive
priors, each of which is admissible.
"""

import numpy as np

from bayesdec_cli.decide.rules.admissibility import SEARCH, admissible_rules
from bayesdec_cli.decide.rules.listing import Admissible, Listed
from bayesdec_cli.decide.rules.space import Rules, RuleSpace
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError, note
from bayesdec_cli.model.table import Table


def admissible(table: Table, limit: int | None = None) -> Admissible:
    space = RuleSpace(table)
    try:
        found = admissible_rules(space)
    except ProblemError as error:
        if limit is None:
            raise
        SEARCH.check(4 * limit * space.effort, table.place, "lower --limit")
        note(f"{error.faults[0].message}; these are a sample", table.place)
        count, rules = None, _sample(space, limit)
    else:
        count, risks = len(found.risks), found.risks[:limit]
        rules = Listed(space, found.rules, risks, np.arange(len(risks)), found.priors, found.ranges)
    return Admissible(
        problem=table,
        objective=table.objective,
        count=count,
        complete=count == len(rules),
        rules=rules,
    )


def _sample(space: RuleSpace, count: int) -> Listed:
    """The different Bayes rules of seeded random priors."""
    rng = np.random.default_rng(0)
    found: dict[bytes, tuple[int, Array, Array]] = {}
    for prior in rng.dirichlet(np.ones(space.states), 4 * count):
        if len(found) < count:
            risk, choices = space.respond(prior)
            found[risk.tobytes()] = (choices[0][0], risk, prior)
    ordered = sorted(found.values(), key=lambda item: item[0])
    risks, priors = (
        np.reshape([item[at] for item in ordered], (-1, space.states)) for at in (1, 2)
    )
    shares = space.bayes_rules(
        list(priors), np.ones(len(priors)), "lower --limit or max_experiments"
    )
    return Listed(space, Rules.of(shares), risks, np.arange(len(risks)), priors)
