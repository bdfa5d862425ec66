"""What every kind of problem has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Place
from bayesdec_cli.model.expression import Expression, Number
from bayesdec_cli.model.functions import Function
from bayesdec_cli.model.parameters import Parameters

if TYPE_CHECKING:
    from bayesdec_cli.model.utility import Utility


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Problem(ABC):
    """A frozen, valid problem. Inside it, every amount is a loss.

    `kind` names it for people and in JSON; `engine` is the package under `decide` that solves
    it. `sign` is -1 where the file speaks of payoffs: a loss times `sign` is in the file's terms.
    `place` is the top of the file, whose text is `place.source.text`.
    """

    kind: ClassVar[str]
    engine: ClassVar[str]
    # Those of `risk_set`, `admissible` and `minimax` that apply.
    rule_analyses: ClassVar[tuple[str, ...]] = ()

    place: Place
    # The files that were read to make it, which no output may replace.
    files: tuple[Path, ...] = ()
    title: str | None = None
    description: str | None = None
    unit: str | None = None
    parameters: Parameters = field(default_factory=Parameters)
    lookups: Mapping[str, Function] = field(default_factory=dict)
    expect: Place | None = None
    sign: int = 1
    utility: "Utility | None" = None
    criterion: str = "mean"
    willingness_to_pay: Number | None = None
    # In a copy at other values, the problem whose policies it describes.
    original: Self | None = None

    def __repr__(self) -> str:
        return f"<{self.kind} problem {self.title or self.place.source.name!r}>"

    @property
    def objective(self) -> str:
        return "minimize" if self.sign > 0 else "maximize"

    def package(self, analysis: str) -> str:
        """The package under `decide` whose module of this name does the analysis."""
        return self.engine

    def at(self, values: Mapping[str, float]) -> Self:
        """A copy with other base values, in which a policy made for this one can be followed."""
        return replace(self, parameters=self.parameters.set(values), original=self.original or self)

    def expressions(self) -> Iterator[Expression]:
        """Every formula that it holds."""
        yield from expressions_in([self.parameters.declared, self.utility, self.willingness_to_pay])
        yield from self.own_expressions()

    def own_expressions(self) -> Iterator[Expression]:
        """Those in the fields that its kind adds."""
        shared = {one.name for one in fields(Problem)}
        return expressions_in([getattr(self, f.name) for f in fields(self) if f.name not in shared])

    @abstractmethod
    def bind(self, fixed: Values) -> object:
        """Evaluate and check every number, with the parameters in `fixed` at those values.

        Each value is a number or an array along the batch axis; the other parameters follow from
        `parameters.resolve(fixed)`. The reader calls it with none, to validate the base case.
        """


def expressions_in(part: object) -> Iterator[Expression]:
    """The formulas in a part of a problem: a number, a distribution, a record or a list."""
    if isinstance(part, Expression):
        yield part
    elif isinstance(part, list | tuple):
        for item in part:
            if not isinstance(item, float | int | str):
                yield from expressions_in(item)
    elif isinstance(part, Mapping):
        yield from expressions_in(list(part.values()))
    elif isinstance(part, Formula):
        yield from expressions_in([part.arguments, part.components])
    elif is_dataclass(part):
        yield from expressions_in([getattr(part, one.name) for one in fields(part)])
