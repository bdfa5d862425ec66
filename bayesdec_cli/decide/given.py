"""What the engines share in following `--given`."""

from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.numbers import parse_number


class CannotHappen(ProblemError):
    """What is given has no probability."""


def reading(name: str, text: str) -> float:
    """The number that `--given` states for `name`, which may be a fraction."""
    top, slash, bottom = text.partition("/")
    value, divisor = parse_number(top), parse_number(bottom) if slash else 1.0
    if value is None or not divisor:
        raise ProblemError(f"--given {name} needs a plain number, not '{text}'")
    return value / divisor
