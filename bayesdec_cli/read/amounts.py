"""The amounts of trees and diagrams, and what their keys say about the whole file."""

from typing import Any

from bayesdec_cli.model.errors import Faults, Place
from bayesdec_cli.read.blocks import NUMBER, Key, Schema
from bayesdec_cli.read.nodes import Node
from bayesdec_cli.read.scope import Scope

AMOUNTS = {
    "payoff": "what is gained",
    "loss": "what is lost",
    "cost": "what is paid; it always hurts",
    "effect": "a gain that is not money, valued at 'willingness_to_pay'",
}
WILLINGNESS_KEY = Key(NUMBER, "the money that one unit of effect is worth")


def amount_keys(schema: Schema = NUMBER) -> dict[str, Key]:
    return {key: Key(schema, text) for key, text in AMOUNTS.items()}


class Ledger:
    """`seen` holds a place where each kind of amount is used."""

    def __init__(self) -> None:
        self.seen: dict[str, Place] = {}

    def close(self, fields: dict[str, Node], scope: Scope, faults: Faults) -> dict[str, Any]:
        """The problem's `sign` and `willingness_to_pay`, given the `fields` of the top level."""
        seen = self.seen
        if "loss" in seen and "payoff" in seen:
            first, second = sorted((seen["loss"], seen["payoff"]), key=lambda p: (p.line, p.column))
            hint = f"the other is on line {first.line}; write 'cost' for what is paid"
            faults.add("a file uses 'loss' or 'payoff', never both", second, hint)
        worth = None
        if "willingness_to_pay" in fields:
            with faults:
                worth = scope.number(fields["willingness_to_pay"])
            if isinstance(worth, float) and worth < 0:
                faults.add("'willingness_to_pay' is negative", fields["willingness_to_pay"])
        elif "effect" in seen:
            hint = f"add willingness_to_pay at the top: {WILLINGNESS_KEY.help}"
            faults.add("an 'effect' needs 'willingness_to_pay'", seen["effect"], hint)
        gains = worth is not None or "payoff" in seen
        return {"sign": -1 if gains else 1, "willingness_to_pay": worth}
