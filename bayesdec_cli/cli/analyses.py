"""The analysis commands. Each loads a problem, calls its function in `api`, plots and prints."""

from typing import TYPE_CHECKING, Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.console import progress_bar, terminal

if TYPE_CHECKING:
    from bayesdec_cli.model.problem import Problem
    from bayesdec_cli.model.result import Result


DEFAULT_ROWS = 100
# These tables are whole whatever --rows says, so they need no long policy listed beside them.
_NEVER_CUT = ("options", "profile", "information")

_SHARED = (
    options.file,
    options.settings,
    options.scenario,
    options.data,
    options.allow,
    click.option(
        "--format",
        type=click.Choice(["text", "markdown", "json", "csv"], case_sensitive=False),
        help="How to print the result (text).",
    ),
    click.option("--fractions", is_flag=True, help="In text, write 15/7 for 2.14286."),
    click.option("--table", metavar="NAME", help="Print this table of the result, as CSV."),
    click.option("--plot", type=options.PATH, metavar="OUT", help="Draw to an .svg, .png or .pdf."),
    click.option("--chart", multiple=True, metavar="NAME", help="Draw only this (repeatable)."),
    options.force,
)


class Analysis(click.Command):
    """A command whose callback takes the problem and its own options, and returns a result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._own = [param.name for param in self.params if param.name]
        for add in _SHARED:
            add(self)

    def result(self, params: dict[str, Any], loaded: "Problem | None" = None) -> "Result":
        """Run on the parsed `params`; `loaded` spares reading the same file again."""
        source = loaded if loaded and not params["data"] else params["file"]
        problem = api.load(
            source,
            dict(params["settings"]),
            params["data"],
            allow=params["allow"],
            scenario=params["scenario"],
        )
        own = {name: params[name] for name in self._own}
        cut = _format(params) != "csv" or (params["table"] or "").lower() in _NEVER_CUT
        if "rows" in own and own["rows"] is None and cut:
            own["rows"] = DEFAULT_ROWS
        if "profiles" in own:
            asked = {name.lower() for name in (*params["chart"], params["table"] or "")}
            own["profiles"] |= not asked.isdisjoint(["profiles", "risks", "nodes"])
        assert self.callback is not None
        return self.callback(problem, **own)

    def invoke(self, ctx: click.Context) -> None:
        from bayesdec_cli.api import stream

        params = ctx.params
        if params["table"] and _format(params) != "csv":
            ctx.fail("--table picks a table for --format csv")
        if params["chart"] and not params["plot"]:
            ctx.fail("--chart needs --plot")
        with progress_bar():
            result = self.result(params)
            if params["plot"]:
                api.plot(result, params["plot"], charts=params["chart"], force=params["force"])
        width, colour = terminal()
        form, table = _format(params), params["table"]
        style = {"width": width, "colour": colour, "fractions": params["fractions"]}
        for piece in stream(result, form, table=table, **style):
            click.echo(piece, nl=False)


def _format(params: dict[str, Any]) -> str:
    return params["format"] or ("csv" if params["table"] else "text")


@click.command(cls=Analysis)
@options.given
@options.base_case
@click.option("--explain", is_flag=True, help="Show the working, as a textbook would.")
@click.option(
    "--evpi", multiple=True, metavar="A[,B]", help="Price knowing these chance nodes (repeatable)."
)
@click.option(
    "--profiles", is_flag=True, help="Give every first option's risk, even where that is slow."
)
@click.option(
    "--method",
    type=click.Choice(
        ["exact", "quadrature", "laplace", "importance", "mcmc", "gibbs", "normal"],
        case_sensitive=False,
    ),
    metavar="NAME",
    help="How to find a posterior: exact, quadrature, laplace, importance, mcmc, gibbs or normal.",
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


@click.command(cls=Analysis)
@options.given
@options.base_case
@options.rows
@options.seed
def scenarios(problem: "Problem", **chosen: Any) -> "Result":
    """Solve each scenario, and show them side by side.

    Where all have weights, also gives the best single choice for everyone, and what tailoring the
    choice to each scenario gains.

    \b
    Example:
      bayesdec scenarios vaccine.yaml --base-case
    """
    return api.scenarios(problem, **chosen)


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
@click.option("--explain", is_flag=True, help="Show the equations, and why the prior is the worst.")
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
    "--draws",
    type=options.DrawCount(2),
    metavar="N",
    help="Sample the parameters' distributions; 'all' takes each row of a ready sample.",
)
@options.groups
@options.wtp
@options.given
@options.rows
@options.seed
def sensitivity(problem: "Problem", **chosen: Any) -> "Result":
    """Find where the decision would change.

    By default, moves each parameter that has a range or a distribution from end to end.

    \b
    Examples:
      bayesdec sensitivity oil-uncertain.yaml --vary fee=0:150
      bayesdec sensitivity oil-uncertain.yaml --draws 100000
    """
    return api.sensitivity(problem, **chosen)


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


ANALYSES = {
    str(command.name): command
    for command in (solve, scenarios, risk_set, admissible, minimax, sensitivity, robust)
}
