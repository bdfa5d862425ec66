"""Reading amounts that may have named parts, as in `cost: {drug: 1500, care: 80}`, and tallies."""

from collections.abc import Callable, Iterable

from bayesdec_cli.core.algebra import join_pairwise, term_of
from bayesdec_cli.core.errors import Place, each
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import caseless
from bayesdec_cli.formats.header import AMOUNTS, AmountsUsed, amount_keys
from bayesdec_cli.formats.schema import NUMBER, Fields, Key, either, map_of
from bayesdec_cli.formats.yaml_nodes import YamlMapping, YamlNode, declare
from bayesdec_cli.model.parts import OTHER, TALLY, is_part, kind_of
from bayesdec_cli.model.problem import Amounts

TALLY_HELP = "named counts that do not enter the decision"
PART_KEYS = {
    **amount_keys(either(NUMBER, map_of(NUMBER))),
    TALLY: Key(map_of(NUMBER), TALLY_HELP),
}


class PartReader:
    """Reads the amounts of one file. `spellings` has each part, as it was first written."""

    def __init__(self, number: Callable[[YamlNode], Number], amounts_used: AmountsUsed) -> None:
        self._number, self._amounts_used = number, amounts_used
        self.spellings: dict[str, str] = {}

    def amounts(self, fields: Fields) -> Amounts:
        """Those among `fields`: each whole under its key, and its parts under `KEY.PART`."""
        keys = [key for key in fields if key in PART_KEYS]
        found = each(self.amount, keys, map(fields.get, keys))
        return {key: number for one in found for key, number in one.items()}

    def amount(self, key: str, node: YamlNode) -> Amounts:
        if key in AMOUNTS:
            self._amounts_used.seen.setdefault(key, node)
            if type(node) is not YamlMapping:
                return {key: self._number(node)}
        elif type(node) is not YamlMapping:
            raise node.expected("tallies by name", "write tally: {life_years: 1}")
        names = declare("part", node.keys, node)
        numbers = each(self._number, node.values)
        parts = {
            self._spelt(f"{key}.{name}"): as_expression(number, place)
            for name, number, place in zip(names, numbers, node.values, strict=True)
        }
        return {**parts} if key == TALLY else {key: added(numbers, node), **parts}

    def _spelt(self, channel: str) -> str:
        return self.spellings.setdefault(caseless(channel), channel)


def with_unnamed_parts(amounts: Amounts, place: Place) -> Amounts:
    """With the part `other` beside each amount that has no parts."""
    named = {kind_of(key) for key in amounts if is_part(key)}
    others = {
        f"{key}.{OTHER}": as_expression(number, place)
        for key, number in amounts.items()
        if not is_part(key) and key not in named
    }
    return {**amounts, **others}


def as_expression(number: Number, place: Place) -> Expression:
    return number if isinstance(number, Expression) else Expression(number, f"{number:g}", place)


def added(numbers: Iterable[Number], place: Place) -> Number:
    """Their sum as one number."""
    numbers = list(numbers)
    if len(numbers) == 1:
        return numbers[0]
    if isinstance(total := join_pairwise("+", [*map(term_of, numbers)]), float):
        return total
    return Expression(total, " + ".join(as_expression(x, place).text for x in numbers), place)
