"""The interface between the kinds of problem and the analyses that are built on them.

A `Model` evaluates a problem for a whole batch of parameter values at once. Sweeps, draws and
robustness need nothing else, so they run the code of `solve`, and serve every kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import (
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    cast,
)

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Number
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import Span
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser, Policy, pick
from bayesdec_cli.policy.multilinear import Degrees, LossForm

# (name, outcome) pairs as the user typed them; a name may repeat.
Given: TypeAlias = tuple[tuple[str, str], ...]

SEED = 0


class Request(NamedTuple):
    """The options of `solve`. `rows` cuts long lists, and None leaves them whole.

    With `follow`, that policy is described instead of the best, and information is not priced.
    If `brief`, only its rows are wanted. With `profiles`, every first option gets its risk profile,
    and every node its probabilities, however long that takes.
    """

    given: Given = ()
    rows: int | None = 100
    explain: bool = False
    evpi: tuple[str, ...] = ()
    method: str | None = None
    seed: int = SEED
    follow: Policy | None = None
    brief: bool = True
    profiles: bool = False

    @property
    def describes(self) -> bool:
        """Whether more is wanted than the rows of a policy."""
        return self.follow is None or not self.brief


class Evaluation(NamedTuple):
    """A fold-back for each case of a batch, as (certain equivalent) losses of whole paths.

    Attributes
    ----------
    options
        The first choices. Where chance comes first or nothing is decided, there is one, named "".
    losses : [option, batch]
        Of taking each option first, and following the chooser's policy after.
    choice, loss : [batch]
        The chooser's first choice, and the loss of its whole policy.
    outcomes : [option, batch], by name
        Means that are carried beside the loss, such as `cost` and `effect`.
    quantities : [batch], by JSON path
        Other answers worth watching: `estimate`, `test.p_h0`, `posterior.theta.mean`.
    log_evidence : [batch]
        The log probability, up to a constant, of the outcomes in `given`, or of the data where
        they bear on an uncertain parameter.
    error : [batch]
        How far points for continuous nodes may leave any of a case's `losses` off.
    cells
        The most numbers that the fold-back holds at once for each case, if the kind knows.
    """

    options: tuple[str, ...]
    losses: Array
    choice: Array
    loss: Array
    outcomes: Mapping[str, Array] = {}
    quantities: Mapping[str, Array] | None = None
    log_evidence: Array | None = None
    error: Array | None = None
    cells: int = 0

    @property
    def cost(self) -> Array | None:
        return self.outcomes.get("cost")

    @property
    def effect(self) -> Array | None:
        return self.outcomes.get("effect")


class ChanceNode(NamedTuple):
    """The distribution of a chance node, for one-way sensitivity analysis between percentiles.

    A discrete node has `outcomes`, and a node with a distribution has a `quantile` function.
    A node that cannot be varied has neither, and `reason` says why. `p` holds the probabilities of
    the outcomes where they are known. `whole` says that the distribution takes only integers.
    """

    name: str
    outcomes: Sequence[str] = ()
    p: Array | None = None
    quantile: Callable[[Array], Array] | None = None
    whole: bool = False
    reason: str | None = None


# The `reason` for a node whose distribution depends on the policy.
AFFECTED = "a decision affects it"


ProblemT = TypeVar("ProblemT", bound=Problem, covariant=True)


class FiniteStates(Protocol):
    """The states of nature of a problem that lists them, with a prior that analyses may move."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def few_rules(self) -> bool:
        """Whether the admissible rules are quick to find, and few enough for a page."""

    def prior(self, values: Values) -> Array | None:
        """[state, batch], if the problem has one."""

    def posterior(self, values: Values) -> Array:
        """[state, batch], after what is given."""

    def spans(self) -> dict[str, Span]:
        """`prior.STATE` and `cost.EXPERIMENT`, which may be varied without being declared."""

    def with_inputs(self, names: Sequence[str]) -> Problem:
        """The problem, with these of `spans` made parameters."""

    def with_values(self, numbers: Mapping[str, Number]) -> Problem:
        """The problem, with these of `spans` set."""

    def contaminated(self, share: float) -> Problem:
        """The problem with prior (1 - share) p + share q, where q is parameters `prior.STATE`."""

    def rule_of(self, steps: Sequence[Any]) -> dict[str, Any] | None:
        """The rows of a whole policy as a nested rule; None where that is too large to read."""


class Model(ABC, Generic[ProblemT]):
    """A problem with what is `given`, as its kind solves it. Analyses know a kind only by this.

    One model serves a whole command, so it is the place for grids and other caches.
    """

    # Whether answers come from a posterior, and not from a policy with rows.
    infers: ClassVar[bool] = False

    def __init__(self, problem: ProblemT, given: Given = ()) -> None:
        self.problem = problem
        self.given = given

    def of(self, problem: Problem, given: Given | None = None) -> Self:
        """A model of a changed copy of the problem, by default with the same `given`."""
        if problem is self.problem and given in (None, self.given):
            return self
        return type(self)(cast(ProblemT, problem), self.given if given is None else given)

    def at(self, values: Mapping[str, float]) -> Self:
        """A model with other base values, in which the policies of this one can be followed."""
        return self.of(self.problem.at(values))

    @property
    def opening(self) -> str | None:
        """The name of the first decision, where that is plain without solving."""
        names = [*self.problem.decision_nodes()]
        in_order = self.problem.kind == "diagram" and not self.given
        return names[0] if len(names) == 1 or (names and in_order) else None

    def itemised(self) -> Self:
        """A model whose `outcomes` have named parts and tallies too (`model/parts.py`).

        The policies of this one can be followed in it.
        """
        return self

    @abstractmethod
    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        """Fold back with the parameters in `fixed`, numbers or [batch] arrays, at those values.

        Every array of the answer has the full length of the batch.
        """

    @abstractmethod
    def solve(self, request: Request) -> Result:
        """The best policy at the base case, and all that is said about it."""

    @cached_property
    def at_base_case(self) -> tuple[Evaluation, Policy]:
        """The fold-back with each parameter at its value, from which every analysis starts."""
        chooser = Chooser()
        return self.evaluate({}, chooser), chooser.made

    def loss_form(self, degrees: Degrees) -> LossForm:
        """How a fixed policy's loss depends on the inputs of `degrees`; by default, in any way."""
        return LossForm()

    @property
    def limited_recall(self) -> bool:
        """Whether decisions forget, so that the best choices cannot be found one at a time."""
        return False

    @property
    def decides_again(self) -> bool:
        """Whether a lone decision hides others: it recurs, or cases differ in its open options."""
        return False

    @property
    def endless(self) -> bool:
        """Whether a case is followed until it settles, which is slow for an extreme one."""
        return False

    @property
    def plans_sample(self) -> bool:
        """Whether the last option is to sample, by a plan that a policy holds as `Numbers`."""
        return False

    @property
    def order_matters(self) -> bool:
        """Whether a path's value turns on the order of results, which a row only counts."""
        return False

    @property
    def finds_thresholds(self) -> bool:
        """Whether a policy's `Numbers` include its thresholds, which later choices move with."""
        return False

    @property
    def compares_rules(self) -> bool:
        """Whether a problem without finite `states` names rules, for `risk_set` to compare."""
        return False

    @property
    def states(self) -> FiniteStates | None:
        return None

    def chance_nodes(self) -> Iterable[ChanceNode]:
        """Those that a problem without parameters may swing, in place of them."""
        return ()

    def uncorrelated(self) -> Self:
        """A model whose chance nodes keep their distributions, but not their `correlation`."""
        return self

    def one_by_one(self, values: Values) -> bool:
        """Whether cases that differ as `values` do each need a posterior or search of their own."""
        return False

    def simulates(self, names: Collection[str]) -> bool:
        """Whether each value of these parameters needs a Monte Carlo run of its own."""
        return False

    @property
    def outcome_inputs(self) -> frozenset[str]:
        """The parameters that may change which outcomes exist, as in `poisson(rate)`."""
        return frozenset()

    def covering(self, values: Values) -> Self:
        """A model with every outcome that some case of `values` can give."""
        return self

    def validate(self) -> None:
        """Raise the faults of the numbers in the base case. Loading always does this."""
        self.problem.bind({})

    def check(self) -> None:
        """Raise the faults that reading alone cannot find."""

    def measured(self, result: Result) -> Result:
        """What `solve` gave, with the measures of a problem that `reads_measures` itself."""
        return result

    def risk_set(self, limit: int | None) -> Result:
        raise self._no_rules("risk-set")

    def admissible(self, limit: int | None) -> Result:
        raise self._no_rules("admissible")

    def minimax(self, regret: bool, pure: bool) -> Result:
        raise self._no_rules("minimax")

    def minimax_explained(self, result: Result) -> Result:
        """What `minimax` gave, with its working."""
        message = f"--explain has no equations for a {self.problem.kind} problem's minimax rule"
        hint = "it is found by search; make the unknown a grid of 'states' to see them"
        raise ProblemError(message, self.problem.place, hint)

    def _no_rules(self, command: str) -> ProblemError:
        return ProblemError(
            f"{command} does not apply to a {self.problem.kind} problem: "
            "it needs a table's states or a parametric problem's unknown",
            self.problem.place,
            "'solve' gives the best policy, and 'robust' the safest when inputs are in doubt",
        )


def as_followed(evaluation: Evaluation, chooser: Chooser) -> Evaluation:
    """Under one policy for many cases, a first option that is closed gives way to the best."""
    closed = np.isinf(evaluation.losses)
    if not ((chooser.pooled or chooser.follows) and closed.any()):
        return evaluation
    best = evaluation.losses.argmin(axis=0)
    losses, *outcomes = (
        np.where(closed, pick(best, x), x)
        for x in (evaluation.losses, *evaluation.outcomes.values())
    )
    return evaluation._replace(
        losses=losses, outcomes=dict(zip(evaluation.outcomes, outcomes, strict=True))
    )


def even_parts(count: int, most: int) -> list[slice]:
    """As few slices of `count` cases as hold `most` each, all of about one length."""
    parts = -(-count // most)
    return [slice(count * at // parts, count * (at + 1) // parts) for at in range(parts)]


def cases(values: Values, which: int | slice | Array) -> Values:
    """Some cases of a batch, or with a whole number one case as plain numbers.

    A plain number serves every case, and stays as it is. An array of one element serves every case
    too, so it is taken as if it had the length of the batch.
    """
    count = batch_size(values)
    return {
        name: (x if x.size == count else x.repeat(count))[which]
        if isinstance(x, np.ndarray) and x.ndim
        else x
        for name, x in values.items()
    }


def taken(evaluation: Evaluation, which: slice | Array) -> Evaluation:
    """The fold-back of some of its cases."""
    return _each([evaluation], lambda arrays: arrays[0][..., which])


def joined(folds: Sequence[Evaluation]) -> Evaluation:
    """One fold-back of all their cases."""
    return filled(folds, sum(len(evaluation.choice) for evaluation in folds))


def filled(folds: Iterable[Evaluation], count: int) -> Evaluation:
    """One fold-back of `count` cases in all, without holding the parts beside the whole."""
    found, at = None, 0
    for evaluation in folds:
        if len(evaluation.choice) == count:
            return evaluation
        found = found or _each(
            [evaluation], lambda a: np.empty((*a[0].shape[:-1], count), a[0].dtype)
        )
        part = slice(at, at := at + len(evaluation.choice))
        _each([taken(found, part), evaluation], lambda pair: np.copyto(*pair))
    assert found is not None
    return found


def _each(folds: Sequence[Evaluation], combine: Callable[[Any], Array | None]) -> Evaluation:
    """One fold-back from several, array by array."""

    def field(found: Sequence[Any]) -> Any:
        if isinstance(found[0], Mapping):
            return {path: combine([one[path] for one in found]) for path in found[0]}
        return combine(found) if isinstance(found[0], np.ndarray) else found[0]

    return Evaluation(*map(field, zip(*folds, strict=True)))


class CannotHappen(ProblemError):
    """What is given has no probability."""


def reading(name: str, text: str) -> float:
    """The number that `--given` states for `name`, which may be a fraction."""
    top, slash, bottom = text.partition("/")
    value, divisor = parse_number(top), parse_number(bottom) if slash else 1.0
    if value is None or not divisor:
        raise ProblemError(f"--given {name} needs a plain number, not '{text}'")
    return value / divisor
