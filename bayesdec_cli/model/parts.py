"""The names of the outcome channels that itemise amounts: named parts, tallies and states.

    cost.drug                the part "drug" of the costs; "cost.other" has those without a name
    tally.strokes            a count that does not enter the decision
    by_state.cost.well       the costs of a cohort's state "well"
    undiscounted.cost.drug   any of these before discounting, in a problem that discounts

In `Amounts`, a key without a dot holds the whole amount, which is all that a score needs. Keys with
a dot stand beside it, and are evaluated only where a problem is itemised.
"""

OTHER, TALLY = "other", "tally"
BY_STATE, UNDISCOUNTED = "by_state.", "undiscounted."


def is_part(key: str) -> bool:
    return "." in key


def kind_of(key: str) -> str:
    """`cost`, of `cost.drug` or of `cost`."""
    return key.partition(".")[0]


def is_discounted(channel: str) -> bool:
    return not channel.startswith(UNDISCOUNTED)
