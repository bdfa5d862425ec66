"""Running the command as a user does, without the cost of a new process."""

import json
import textwrap
from pathlib import Path

import yaml
from click.testing import CliRunner

from bayesdec_cli.cli.group import bayesdec
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.choice import Chooser

ROOT = Path(__file__).parent.parent
PROBLEMS = ROOT / "problems"
# Other programs' files, under their own licences, are kept beside the checkout.
INTERCHANGE = ROOT.parent / "shared" / "interchange"


def fold(problem, fixed, given=(), chooser=None):
    """Evaluate a loaded problem for a batch of parameter values."""
    return model_of(problem, given).evaluate(fixed, chooser or Chooser())


def sample(name):
    return PROBLEMS / f"{name}.yaml"


def invoke(*args, input=None):
    return CliRunner().invoke(bayesdec, [str(a) for a in args], input, catch_exceptions=False)


def run(command, problem, *options):
    """Run a command on a path, on YAML text or on a dict; the last two go by standard input."""
    if isinstance(problem, Path):
        return invoke(command, problem, *options)
    if not isinstance(problem, str):
        problem = yaml.safe_dump(problem, sort_keys=False)
    return invoke(command, "-", *options, input=textwrap.dedent(problem).lstrip("\n"))


def printed(command, problem, *options):
    result = run(command, problem, *options)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def answer(command, problem, *options):
    return json.loads(printed(command, problem, *options, "--format", "json"))


def refusal(command, problem, *options):
    result = run(command, problem, *options)
    assert result.exit_code == 2, result.output
    assert not result.stdout
    return result.stderr
