"""Finding each kind's own code, by module name."""

from typing import Any

from bayesdec_cli.decide.engine import Given, offered
from bayesdec_cli.decide.statistical.beliefs import Beliefs
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.statistical import Statistical


def hook(layer: str, problem: Statistical, name: str) -> Any:
    """The function `name` of the module for the problem's kind in `layer`, if there is one."""
    module = offered(f"{layer}.{problem.kind}")
    if layer == "infer":
        module = offered(f"infer.{problem.kind}.posterior") or module
    return getattr(module, name, None)


def acting_now(problem: Statistical, posterior: Posterior, values: Values, seed: int) -> Beliefs:
    """Before any further sample, whose size and outcome a loss may name."""
    unsampled = dict.fromkeys({"n", "x"} - set(problem.unknowns), 0.0)
    return Beliefs(posterior, problem.unknowns, {**unsampled, **values}, seed)


def refuse_given(problem: Statistical, given: Given) -> None:
    if given:
        hint = "put what has been seen under 'data', or use --set for a parameter"
        raise ProblemError(f"--given does not apply to this {problem.kind} problem", hint=hint)
