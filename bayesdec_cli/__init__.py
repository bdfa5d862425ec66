"""Decision analysis: `solve(load("oil.yaml"))`. See `bayesdec_cli.api` for each function."""

__version__ = "0.1.0"

__all__ = [
    "ProblemError",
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
    "schema",
    "sensitivity",
    "solve",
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
        schema,
        sensitivity,
        solve,
    )
    from bayesdec_cli.model.errors import ProblemError


def __getattr__(name: str) -> object:
    # Late, so that --version, --help and shell completion never import numpy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bayesdec_cli import api

    return getattr(api, name)
