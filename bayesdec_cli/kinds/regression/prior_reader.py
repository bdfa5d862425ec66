"""The reader of a regression's stated priors, and of the covariance of its errors."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.expression import degree, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.distributions.continuous import Flat, Normal
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.formats.distributions import read_belief
from bayesdec_cli.formats.expressions import Scope, require_name
from bayesdec_cli.formats.schema import Fields
from bayesdec_cli.formats.yaml_nodes import YamlMapping, YamlNode, declare
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.kinds.regression.model import (
    CORRELATED_ROWS,
    MEAN_RESPONSE,
    SIGMA,
    ErrorCovariance,
    NormalPrior,
)

# The keys that cannot stand beside each of these.
_CLASHES = {
    "prior": ("select", "transform", "shrink"),
    "sigma": ("select", "transform"),
    "weights": ("transform", "shrink"),
    "covariance": ("select", "transform", "shrink", "sigma", "weights"),
}
_OTHER_PRIORS = "for other priors, write a 'likelihood' that names the columns"


def refuse_clashes(fields: Fields, methods: Sequence[str]) -> None:
    """`methods` are those of `select`, `transform` and `shrink` that are in use."""
    used = {*methods, *(fields.keys() & _CLASHES)}
    for key, others in _CLASHES.items():
        for other in others if key in used else ():
            if other in used:
                raise ProblemError(f"'{key}' and '{other}' cannot stand together", fields[key])


def read_priors(
    node: YamlNode | None, coefficients: Sequence[str], scope: Scope
) -> tuple[dict[str, NormalPrior], tuple[str, ...]]:
    """Those that are not flat, and the unknowns that are no coefficients."""
    if node is None:
        return {}, ()
    block = node.as_mapping("a normal prior for each coefficient, by its name")
    declare("unknown", block.keys, block)
    known, faults = Names("coefficient", coefficients), Faults()
    names = [known.spelling(key.text) if key.text in known else key.text for key in block.keys]
    further = tuple(name for name in names if name not in known)
    unknowns, priors = [*coefficients, *further], {}
    for name, (key, value) in zip(names, block.pairs(), strict=True):
        with faults:
            if name.lower() == SIGMA:
                hint = "give a known sigma under 'regression'; an unknown one is reciprocal"
                raise ProblemError("sigma takes no prior here", key, hint)
            if name in further:
                require_name(key, "an unknown", (NEXT, MEAN_RESPONSE, ESTIMATE))
            if prior := _prior(value, unknowns, scope.including(*unknowns)):
                priors[name] = prior
    faults.check()
    parents = {name: names_of(prior.mean).intersection(unknowns) for name, prior in priors.items()}
    for name, key in zip(names, block.keys, strict=True):
        if name in further and not any(name in named for named in parents.values()):
            message = f"'{name}' is no coefficient, and no prior's mean names it"
            faults.add(message, key, known.suggestion(name))
    faults.check()
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        circle = listing(dict.fromkeys(error.args[1]))
        raise ProblemError(f"the priors of {circle} rest on each other", block) from None
    return priors, further


def _prior(node: YamlNode, unknowns: Sequence[str], scope: Scope) -> NormalPrior | None:
    if isinstance(node, YamlMapping):
        hint = "correlate two by naming one in the mean of the other"
        raise ProblemError("each coefficient has a normal prior of its own", node, hint)
    belief = read_belief(node, scope, improper=True)
    if not isinstance(belief, Formula):
        prior = NormalPrior(belief, 0.0)
    elif belief.family is Flat and not belief.arguments:
        return None
    elif belief.family is Normal:
        prior = NormalPrior(*belief.arguments.values())
    else:
        raise ProblemError("a prior in a regression is normal or flat", node, _OTHER_PRIORS)
    if not names_of(prior.sd).isdisjoint(unknowns):
        hint = f"for an unknown spread, use 'groups' or 'shrink: ridge'; {_OTHER_PRIORS}"
        raise ProblemError("the sd of this prior must be known", node, hint)
    if degree(term_of(prior.mean), unknowns) > 1:
        raise ProblemError("this mean is not linear in the unknowns", node, _OTHER_PRIORS)
    return prior


def read_errors(
    node: YamlNode | None, rows: Array, used: Array, scope: Scope
) -> ErrorCovariance | None:
    """It has a row for each of the data's `rows`, in their order; only those `used` are kept."""
    if node is None:
        return None
    from bayesdec_cli.formats.correlation import read_covariance

    CORRELATED_ROWS.check(len(rows), node)
    labels = [str(at + 1) for at in range(len(rows))]
    if isinstance(node, YamlMapping):
        labels = [key.text for key in node.keys]
        if len(labels) != len(rows):
            message = f"the covariance has {len(labels)} rows for {len(rows)} observations"
            raise ProblemError(message, node)
    entries, _ = read_covariance(node, Names("observation", labels), scope)
    kept = {at: nth for nth, at in enumerate(rows.searchsorted(used).tolist())}
    among = {(kept[i], kept[j]): x for (i, j), x in entries.items() if i in kept and j in kept}
    return ErrorCovariance(among, node)
