"""Draws whose posteriors are interpolated agree with posteriors that are found one by one."""

import numpy as np
import pytest

import bayesdec_cli as api
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.draws import ValidityScreen
from bayesdec_cli.analyses.interpolation import interpolated
from bayesdec_cli.kinds.registry import model_of


def evaluator(prior):
    written = {
        "parameters": {"s": 1, "c": 0.5},
        "prior": {"t": prior},
        "likelihood": "normal(t, 1)",
        "data": [0.3, 1.9, 1.1],
        "payoff": {"go": "max(t, 0) - c", "stop": 0},
    }
    return Evaluator(model_of(api.load(written)))


def drawn():
    rng = np.random.default_rng(0)
    return {"s": rng.lognormal(0, 0.5, 80), "c": rng.normal(0.5, 0.3, 80)}


def test_each_case_is_within_the_tolerance():
    own, values = evaluator("cauchy(0, s)"), drawn()
    done, _ = interpolated(own, values)
    found, exact = ValidityScreen(own, values).fold(), own.fold(values)
    assert done.all()
    assert found.losses == pytest.approx(exact.losses, abs=1e-4)
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=1e-4)
    assert (found.choice == exact.choice).all()


def test_a_formula_with_a_jump_is_not_interpolated():
    assert interpolated(evaluator("cauchy(if(s > 1, 3, 0), 1)"), drawn()) is None
