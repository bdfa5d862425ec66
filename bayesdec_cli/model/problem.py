"""What every kind of problem has: a title, parameters, a sign, and perhaps a utility.

Each kind adds its own fields in a subclass of `Problem`, and says in `bind` how its expressions
become numbers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias, cast

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Definition, Expression, Function, Number
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.studies import Study

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.model.measures import Constraints, Measure
    from bayesdec_cli.model.scenarios import Scenario

# As written, under the keys `payoff`, `loss`, `cost` and `effect`.
Amounts: TypeAlias = Mapping[str, Number]


# How each key but `effect` counts towards the outlay. A path's loss is its outlay, less its effect
# at the willingness to pay.
OUTLAY = {"loss": 1.0, "cost": 1.0, "payoff": -1.0}


class Utility(NamedTuple):
    """One of three forms. Amounts, and `x` in `formula`, are in the file's own sign."""

    place: Place
    risk_tolerance: Number | None = None
    formula: Expression | None = None
    points: tuple[tuple[Number, Number], ...] = ()


class Comparator(NamedTuple):
    """The first option from which increments of cost and effect are measured."""

    option: str
    place: Place


class DecisionNode(NamedTuple):
    """What a file says of a decision, from which its choices are put into words."""

    options: Sequence[str]
    description: str = ""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Problem:
    """A frozen, valid problem. Inside it, every amount is a loss.

    `kind` names it for people and in JSON.
    `sign` is -1 where the file speaks of payoffs: a loss times `sign` is in the file's terms.
    `place` is the top of the file, whose text is `place.source.text`.
    """

    kind: ClassVar[str]
    # Whether its own reader and solver see to `measures` and `subject_to`.
    reads_measures: ClassVar[bool] = False

    place: Place
    # The files that were read to make it, which no output may replace.
    files: tuple[Path, ...] = ()
    title: str | None = None
    description: str | None = None
    unit: str | None = None
    effect_unit: str | None = None
    parameters: Parameters = field(default_factory=Parameters)
    # The file's tables and its own functions.
    lookups: Mapping[str, Function | Definition] = field(default_factory=dict)
    # How rows and cells of its files, other than `data`, were read that could be read otherwise.
    remarks: tuple[str, ...] = ()
    # The expressions that were read, apart from those of the parameters.
    formulas: tuple[Expression, ...] = ()
    scenarios: Mapping[str, "Scenario"] = field(default_factory=dict)
    # The one that has been applied to the parameters.
    scenario: str | None = None
    expect: Place | None = None
    sign: int = 1
    utility: Utility | None = None
    criterion: str = "mean"
    willingness_to_pay: Number | None = None
    comparator: Comparator | None = None
    # How many the decision affects, and the studies that could be run before it is taken.
    population: Number | None = None
    studies: Mapping[str, Study] = field(default_factory=dict)
    # What is asked about the best policy, and what any policy is `subject_to`.
    measures: "Mapping[str, Measure]" = field(default_factory=dict)
    constraints: "Constraints | None" = None

    def __repr__(self) -> str:
        return f"<{self.kind} problem {self.title or self.place.source.name!r}>"

    @property
    def objective(self) -> str:
        return "minimize" if self.sign > 0 else "maximize"

    def decision_nodes(self) -> Mapping[str, DecisionNode]:
        """By name, where its decisions have names."""
        return {}

    def at(self, values: Mapping[str, float]) -> Self:
        """A copy with other base values."""
        return replace(self, parameters=self.parameters.set(values))

    def under(self, scenario: str) -> Self:
        """A copy with the settings of one of its scenarios."""
        if self.scenario is not None:
            if scenario in Names("scenario", [self.scenario]):
                return self
            raise ProblemError(f"the scenario '{self.scenario}' is applied already")
        if not self.scenarios:
            raise ProblemError("the problem has no scenarios", self.place)
        name = Names("scenario", self.scenarios).spelling(scenario)
        own = self.scenarios[name]._replace(weight=None)
        parameters = own.applied(self.parameters)
        return replace(self, parameters=parameters, scenarios={name: own}, scenario=name)

    def expressions(self) -> Iterator[Expression]:
        """Every formula that it holds."""
        for one in self.parameters.declared.values():
            yield from expressions_in([one.value, one.range, one.distribution])
        yield from self.formulas

    def bind(self, fixed: Values) -> object:
        """Evaluate and check every number, with the parameters in `fixed` at those values.

        Each value is a number or an array along the batch axis; the other parameters follow from
        `parameters.resolve(fixed)`. A kind whose numbers lie along paths binds them in its model.
        """
        return self.parameters.resolve(fixed)


def expressions_in(part: object) -> Iterator[Expression]:
    """The formulas in a number, a row of probabilities, a distribution, or a collection of them."""
    if isinstance(part, Expression):
        yield part
    elif isinstance(part, ProbabilityRow):
        yield from expressions_in(part.cells)
    elif isinstance(part, list | tuple | Mapping):
        for item in part.values() if isinstance(part, Mapping) else part:
            yield from expressions_in(item)
    elif not isinstance(part, float | int | None):
        # Only a problem that has a distribution is to import their classes.
        formula = cast("Formula", part)
        yield from expressions_in([formula.arguments, formula.components])
