"""Results as Python objects: their attributes, and their passage between processes."""

import pickle
import subprocess
import sys
from contextlib import suppress

import pytest
from support import PROBLEMS, sample

import bayesdec_cli as api

RENDER = """
import pickle, sys
import bayesdec_cli as api
results = pickle.load(sys.stdin.buffer)
shown = [[api.render(one, form) for form in ("text", "json", "csv")] for one in results]
pickle.dump(shown, sys.stdout.buffer)
"""
# Every sample is solved. These also meet each other analysis that applies to them.
ANALYSED = ("oil-uncertain", "transport", "screening-programme", "offer", "lot", "lifetimes")
ANALYSES = (
    api.risk_set,
    api.admissible,
    api.minimax,
    api.sensitivity,
    lambda problem: api.sensitivity(problem, draws=50),
    api.robust,
)


@pytest.fixture(scope="module")
def results():
    found = []
    for path in sorted(PROBLEMS.glob("*.yaml")):
        problem = api.load(path)
        if problem.kind != "table" or problem.prior is not None:
            found.append(api.solve(problem))
        for analysis in ANALYSES if path.stem in ANALYSED else ():
            with suppress(api.ProblemError):
                found.append(analysis(problem))
    assert len({result.analysis for result in found}) == 6
    return found


def test_results_have_their_keys_as_attributes_and_survive_a_fresh_process(results):
    """One test, so that one worker pays for the results."""
    for result in results:
        keys = api.as_dict(result)
        assert isinstance(result, api.Result)
        assert set(keys) <= set(dir(result))
        for key, value in keys.items():
            attribute = getattr(result, key)
            if isinstance(value, str | float | int):
                assert attribute == value, (result.title, key)
    done = subprocess.run(
        [sys.executable, "-c", RENDER], input=pickle.dumps(results), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    for result, shown in zip(results, pickle.loads(done.stdout), strict=True):
        assert shown == [api.render(result, form) for form in ("text", "json", "csv")]


def test_a_key_that_a_result_lacks_is_no_attribute():
    with pytest.raises(AttributeError, match="has no 'posterior'"):
        _ = api.solve(sample("oil")).posterior


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesdec_cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "elicit" in done.stdout
    assert "numpy" not in done.stderr
