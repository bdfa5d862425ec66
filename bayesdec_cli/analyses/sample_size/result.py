"""What planning a sample adds to a statistical result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import InitVar, dataclass, field
from itertools import islice
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part

T = TypeVar("T")
# By name, the least and the greatest value; a bound of None is infinite.
Ranges: TypeAlias = dict[str, list[float | None]]


class Lazy(Generic[T]):
    """A list that is made each time it is read."""

    def __init__(self, make: Callable[[], Iterable[T]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[T]:
        return iter(self._make())

    def __reduce__(self) -> tuple[type, tuple[list[T]]]:
        """It is pickled as the list itself."""
        return list, (list(self),)


def cut(items: Iterable[T], rows: int | None) -> tuple[Iterable[T], bool]:
    """The first `rows` of `items`, and whether that is all."""
    if rows is None:
        return items, True
    found = list(islice(items, rows + 1))
    return found[:rows], len(found) <= rows


@dataclass(kw_only=True)
class PlanRow:
    """What to do for the outcomes in `ranges`.

    `value` is of the whole path. A minimax rule takes the action with the chance `weight`.
    """

    given: dict[str, str] = field(default_factory=dict)
    ranges: Ranges | None = field(default=None, metadata=OPTIONAL)
    choose: str | None = field(default=None, metadata=OPTIONAL)
    estimate: float | None = field(default=None, metadata=OPTIONAL)
    weight: float | None = field(default=None, metadata=OPTIONAL)
    probability: float | None = None
    value: float | None = None


@dataclass
class Size:
    n: int
    value: float
    evsi: float
    cost: float
    net: float


class Sizes(NamedTuple):
    """The columns of `Size`."""

    n: Array
    value: Array
    evsi: Array
    cost: Array
    net: Array

    def rows(self, at: Array) -> Iterator[Size]:
        return map(Size, *(column[at].tolist() for column in self))


@dataclass
class Operating:
    """What a plan does when the unknown is `at`."""

    at: float
    probability: dict[str, float] | None = field(metadata=OPTIONAL)
    risk: float
    mean_sample_size: float


@dataclass(kw_only=True)
class PricedRule:
    """A plan of the user's own; `shortfall` is how much worse it is than the best."""

    name: str
    sample_size: int
    value: float
    shortfall: float
    alpha: float | None = field(default=None, metadata=OPTIONAL)
    beta: float | None = field(default=None, metadata=OPTIONAL)
    operating_characteristic: list[Operating]


@dataclass(kw_only=True)
class FixedSize:
    sample_size: int
    value: float


@dataclass(kw_only=True)
class ContinuationRegion:
    """After `n` observations, sample again for x in `continue_`; a bound of None is infinite."""

    n: int
    continue_: list[list[float | None]]


@dataclass(kw_only=True)
class Method:
    """`statistic` says what x is. `proven` is false where an untried size might be better."""

    plan: str
    max: int | None
    statistic: str
    proven: bool
    error: float


@dataclass(kw_only=True, eq=False)
class SamplingPlan(Part):
    """`alpha` and `beta` are a test's chances of a wrong rejection and a wrong acceptance."""

    sample_size: int | None
    mean_sample_size: float
    evsi: float | None = None
    sampling_cost: float | None = None
    net: float | None = None
    best_fixed: FixedSize | None = field(default=None, metadata=OPTIONAL)
    alpha: float | None = field(default=None, metadata=OPTIONAL)
    beta: float | None = field(default=None, metadata=OPTIONAL)
    sampling: Method
    policy: Iterable[PlanRow]
    policy_complete: bool = True
    boundary: Iterable[ContinuationRegion] | None = field(default=None, metadata=OPTIONAL)
    boundary_complete: bool | None = field(default=None, metadata=OPTIONAL)
    curve: Iterable[Size] = ()
    curve_complete: bool = True
    operating_characteristic: list[Operating] = field(default_factory=list)
    rules: list[PricedRule] | None = field(default=None, metadata=OPTIONAL)
    sizes: Sizes | None = field(default=None, metadata=HIDDEN)
    full_policy: Iterable[PlanRow] = field(default=(), metadata=HIDDEN)
    unknown: str = field(default="", metadata=HIDDEN)
    scatter: float | None = field(default=None, metadata=HIDDEN)
    seen: tuple[int, float] | None = field(default=None, metadata=HIDDEN)
    rows: InitVar[int | None] = None

    def __post_init__(self, rows: int | None) -> None:
        self.full_policy = self.policy
        self.policy, self.policy_complete = cut(self.policy, rows)
        if self.boundary is not None:
            self.boundary, self.boundary_complete = cut(self.boundary, rows)
