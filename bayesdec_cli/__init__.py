"""Decision analysis: `solve(load("oil.yaml"))`. See `bayesdec_cli.api` for each function."""

from bayesdec_cli.version import __version__

__all__ = [
    "DrawsResult",
    "MinimaxResult",
    "Problem",
    "ProblemError",
    "Result",
    "RobustResult",
    "RulesResult",
    "ScenariosResult",
    "SolveResult",
    "SweepResult",
    "__version__",
    "admissible",
    "as_dict",
    "convert",
    "load",
    "minimax",
    "plot",
    "render",
    "report",
    "risk_set",
    "robust",
    "scenarios",
    "schema",
    "sensitivity",
    "solve",
    "workbook",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bayesdec_cli.api import (
        admissible,
        as_dict,
        convert,
        load,
        minimax,
        plot,
        render,
        report,
        risk_set,
        robust,
        scenarios,
        schema,
        sensitivity,
        solve,
        workbook,
    )
    from bayesdec_cli.core.errors import ProblemError
    from bayesdec_cli.model.problem import Problem
    from bayesdec_cli.model.result import Result
    from bayesdec_cli.results import (
        DrawsResult,
        MinimaxResult,
        RobustResult,
        RulesResult,
        ScenariosResult,
        SolveResult,
        SweepResult,
    )
else:

    def __getattr__(name):
        # Late, so that --version, --help and shell completion never import numpy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from bayesdec_cli import api

        return globals().setdefault(name, getattr(api, name))

    def __dir__():
        return sorted({*globals(), *__all__})
