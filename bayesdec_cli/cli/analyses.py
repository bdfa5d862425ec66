"""The analysis commands: their own options and help."""

from typing import TYPE_CHECKING, Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.analysis import Analysis

if TYPE_CHECKING:
    from bayesdec_cli.decide.result import Result
    from bayesdec_cli.model.problem import Problem


@click.command(cls=Analysis)
@options.given
@click.option(
    "--base-case", is_flag=True, help="Hold each parameter at its value, and do not average."
)
@click.option("--explain", is_flag=True, help="Show the working, as a textbook would.")
@click.option("--evpi", multiple=True, metavar="NAME", help="Price this chance node (repeatable).")
@click.option(
    "--method",
    type=click.Choice(
        ["exact", "quadrature", "laplace", "importance", "mcmc", "gibbs"], case_sensitive=False
    ),
    metavar="NAME",
    help="How to find a posterior: exact, quadrature, laplace, importance, mcmc or gibbs.",
)
@options.rows
@options.seed
def solve(problem: "Problem", **chosen: Any) -> "Result":
    """Say what to do, and what information is worth.

    FILE is a problem, or - for standard input.

    \b
    Example:
      bayesdec solve oil.yaml --given survey=absent
    """
    return api.solve(problem, **chosen)


@click.command("risk-set", cls=Analysis)
@options.limit
def risk_set(problem: "Problem", **chosen: Any) -> "Result":
    """List every rule with its risk in each state.

    \b
    Example:
      bayesdec risk-set oil.yaml --format csv
    """
    return api.risk_set(problem, **chosen)


@click.command(cls=Analysis)
@options.limit
def admissible(problem: "Problem", **chosen: Any) -> "Result":
    """List the rules that nothing dominates.

    Each comes with a prior that makes it the best. This works where the risk set is too large
    to list.

    \b
    Example:
      bayesdec admissible oil.yaml
    """
    return api.admissible(problem, **chosen)


@click.command(cls=Analysis)
@click.option("--regret", is_flag=True, help="Minimise the worst regret, not the worst risk.")
@click.option("--pure", is_flag=True, help="Choose one rule, without mixing.")
def minimax(problem: "Problem", **chosen: Any) -> "Result":
    """Find the mixture of rules with the best worst case.

    \b
    Example:
      bayesdec minimax oil.yaml --regret
    """
    return api.minimax(problem, **chosen)


@click.command(cls=Analysis)
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME[=LOW:HIGH]",
    help="Tabulate along a parameter; twice for a map.",
)
@click.option("--points", type=click.IntRange(2), metavar="N", help="Values along each --vary.")
@click.option(
    "--draws", type=click.IntRange(2), metavar="N", help="Sample the parameters' distributions."
)
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="A,B",
    help="With --draws, price learning these together (repeatable).",
)
@options.given
@options.rows
@options.seed
def sensitivity(problem: "Problem", groups: tuple[str, ...], **chosen: Any) -> "Result":
    """Find where the decision would change.

    By default, moves each parameter that has a range from end to end.

    \b
    Examples:
      bayesdec sensitivity oil-uncertain.yaml --vary fee=0:150
      bayesdec sensitivity oil-uncertain.yaml --draws 100000
    """
    names = [[name.strip() for name in group.split(",")] for group in groups]
    return api.sensitivity(problem, groups=names, **chosen)


@click.command(cls=Analysis)
@click.option(
    "--contamination",
    type=click.FloatRange(0, 1),
    metavar="E",
    help="Let this share of the prior be any other prior.",
)
@options.given
@options.seed
def robust(problem: "Problem", **chosen: Any) -> "Result":
    """Bound the answer over all ranges at once.

    Also gives the choices that are best somewhere, and the Γ-minimax rule.

    \b
    Example:
      bayesdec robust oil.yaml --contamination 0.1
    """
    return api.robust(problem, **chosen)
