"""Losses whose means have a formula, which quadrature confirms."""

import pytest
from support import answer

SERIES = {
    "data": {"y": [150, 136, 143, 154, 135, 148, 128, 149]},
    "series": {"of": "y", "start": "normal(130, 20)", "discount": 0.9},
}


def test_the_linear_loss_integral_agrees_with_quadrature():
    kinked = "3 * max(0, next - 150) + max(0, 150 - next) + 2"
    # A second kink, far out, leaves the amount to quadrature.
    loss = {"formula": kinked, "quadrature": f"{kinked} + max(0, next - 1e9)"}
    options = answer("solve", SERIES | {"loss": loss})["options"]
    assert options["formula"] == pytest.approx(options["quadrature"], rel=1e-7)


@pytest.mark.parametrize("shape", [1.5, 3, 400])
def test_a_mean_life_agrees_with_quadrature(shape):
    problem = {"prior": {"rate": f"gamma({shape}, 7)"}, "likelihood": "exponential(rate)"}
    payoff = {"formula": "100 / (2 * rate)", "quadrature": "50 * rate^-1"}
    options = answer("solve", problem | {"data": [2, 3], "payoff": payoff})["options"]
    assert options["formula"] == pytest.approx(50 * (7 + 5) / (shape + 2 - 1), rel=1e-12)
    assert options["formula"] == pytest.approx(options["quadrature"], rel=1e-7)
