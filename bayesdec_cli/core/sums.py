"""`sum(t, 1, 20, EXPR)` and `product`: the index runs from the first limit, by ones, to the last.

A short one with constant limits is written out term by term, so that the methods that read formulas
see its degree and its jumps. Any other is one call, which evaluates its terms along a new first
axis. The parts of a term that do not name the index are that call's arguments, and are found once.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.core.algebra import call, join_pairwise, simplified, size_and_height, value_of
from bayesdec_cli.core.arrays import Value
from bayesdec_cli.core.errors import Limit, Place
from bayesdec_cli.core.expression import OPERATORS, Call, Function, Term, names_in

# The operator of each, and its value without any term.
SUMS = {"sum": ("+", 0.0), "product": ("*", 1.0)}
TERMS = Limit("terms in a sum or a product, with those around it", 1_000_000)

# Beyond this many operations, evaluating terms one by one would be slow.
_MOST_WRITTEN_OUT = 1_000
# Terms times cases that are held at once.
_CELLS = 100_000
# A last limit such as 0.3 / 0.1 falls short of its whole number by less than this.
_ROUNDING = 1e-9
# After an index, this names how many values the index takes.
_COUNT = " count"


def index_name(depth: int) -> str:
    """A name that no file can use, for the index of a sum within `depth` others."""
    return f"`{depth}"


def indexed_sum(kind: str, index: str, first: Term, last: Term, body: Term, place: Place) -> Term:
    """The sum or the product of `body`, as `index` runs from `first` to `last`."""
    span = simplified(call("+", simplified(call("-", last, first)), 1 + _ROUNDING))
    count = simplified(call("floor", span))
    if isinstance(count, float):
        TERMS.check(count, place)
        short = count * (size_and_height(body)[0] + 1) <= _MOST_WRITTEN_OUT
        if short and count > 0 and isinstance(first, float) and names_in(body) - _own(index):
            terms = [_put(body, {index: first + k, index + _COUNT: 1.0}) for k in range(int(count))]
            return join_pairwise(SUMS[kind][0], terms)
    repeats: Term = 1.0
    for name in sorted(names_in(call("+", count, call("+", first, body))) - _own(index)):
        if name.startswith("`") and not name.endswith(_COUNT):
            repeats = call("*", repeats, name + _COUNT)
    fixed: dict[Term, str] = {}
    body = _hoisted(body, index, fixed)
    loop = _Loop(kind, index, body, tuple(fixed.values()), place)
    # Fingerprints know a function by its name, so that must tell one sum from another.
    function = Function(loop, len(fixed) + 3, len(fixed) + 3)
    name = f"{kind} over {index} of {_outline(body)}"
    return simplified(Call(name, (first, count, repeats, *fixed), (), function))


@dataclass(frozen=True)
class _Loop:
    kind: str
    index: str
    body: Term
    names: tuple[str, ...]
    place: Place = field(compare=False)

    def __call__(self, first: Value, count: Value, repeats: Value, *fixed: Value) -> Value:
        """`repeats` is how often the sums around this one evaluate it."""
        most = int(np.max(np.nan_to_num(count), initial=0))
        TERMS.check(most * float(np.max(repeats)), self.place)
        operator, empty = SUMS[self.kind]
        join = OPERATORS[operator].apply
        assert isinstance(join, np.ufunc)
        shape = np.broadcast_shapes(*map(np.shape, (first, count, *fixed)))
        values = dict(zip(self.names, fixed, strict=True)) | {self.index + _COUNT: most}
        total = np.where(np.isnan(count), np.nan, np.full(shape, empty))
        step = max(_CELLS // max(math.prod(shape), 1), 1)
        for start in range(0, most, step):
            k = np.arange(start, min(start + step, most), dtype=float)
            k = k.reshape(-1, *[1] * len(shape))
            terms = value_of(self.body, values | {self.index: first + k})
            total = join(total, join.reduce(np.where(k < count, terms, empty), axis=0))
        return total


def _own(index: str) -> set[str]:
    return {index, index + _COUNT}


def _hoisted(term: Term, index: str, fixed: dict[Term, str]) -> Term:
    """With a new name, noted in `fixed`, for each largest part that does not name `index`."""
    if isinstance(term, float) or term in _own(index):
        return term
    if isinstance(term, str) or names_in(term).isdisjoint(_own(index)):
        return fixed.setdefault(term, f"#{len(fixed)}")
    assert isinstance(term, Call)
    return term._replace(arguments=tuple(_hoisted(a, index, fixed) for a in term.arguments))


def _put(term: Term, constants: dict[str, float]) -> Term:
    if not isinstance(term, Call):
        return constants.get(term, term) if isinstance(term, str) else term
    return simplified(term._replace(arguments=tuple(_put(a, constants) for a in term.arguments)))


def _outline(term: Term) -> str:
    if isinstance(term, Call):
        return f"{term.name}({', '.join(map(_outline, term.arguments))})"
    return str(term)
