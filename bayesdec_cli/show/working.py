"""The lines of arithmetic that `--explain` writes, for any kind of problem."""

from collections.abc import Mapping, Sequence

from bayesdec_cli.core.errors import listing
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.words import number, probability

# A longer sum, or list of options, is cut.
_MOST_TERMS = 30


def bracketed(value: float) -> str:
    """A number that can follow a sign."""
    return f"({number(value)})" if value < 0 else number(value)


def weighted_sum(terms: Sequence[tuple[float, str]], total: float, problem: Problem) -> str:
    """`0.6 × 10 + 0.4 × (-5) = 4`, from probabilities and amounts as they are to be written."""
    more = " + …" * (len(terms) > _MOST_TERMS)
    if problem.criterion != "mean":
        amounts = listing([x for _, x in terms], most=_MOST_TERMS)
        return f"{problem.criterion} of {amounts} = {number(total)}"
    form, end = ("{} × {}", "{}") if problem.utility is None else ("{} × u({})", "u({})")
    if problem.utility is not None:
        terms = [(p, x[1:-1] if x.startswith("(") else x) for p, x in terms]
    written = " + ".join(form.format(probability(p), x) for p, x in terms[:_MOST_TERMS])
    return f"{written}{more} = {end.format(number(total))}"


def best_of(options: Mapping[str, float], value: float, problem: Problem) -> str:
    """`the least of 5 (sell) and 4 (drill) is 4`."""
    if len(options) == 1:
        return f"the only option is worth {number(value)}"
    named = listing([f"{number(x)} ({name})" for name, x in options.items()], most=_MOST_TERMS)
    return f"the {'least' if problem.sign > 0 else 'greatest'} of {named} is {number(value)}"
