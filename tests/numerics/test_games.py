"""Column generation, against the whole linear program and closed forms."""

import numpy as np
import pytest
from scipy.optimize import linprog

from bayesdec_cli.numerics.games import Game, solve_game


def responder(risks):
    """Best responses among `risks` [block, choice, row]."""

    def best_response(prior):
        choices = (risks @ prior).argmin(axis=1)
        return risks[np.arange(len(risks)), choices], list(enumerate(choices.tolist()))

    return best_response


@pytest.mark.parametrize("blocks", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_the_value_is_that_of_the_whole_program(seed, blocks):
    risks = np.random.default_rng(seed).uniform(size=(blocks, 30, 6))
    whole = linprog(
        np.append(1, np.zeros(30 * blocks)),
        A_ub=np.column_stack([-np.ones(6), risks.reshape(-1, 6).T]),
        b_ub=np.zeros(6),
        A_eq=np.column_stack([np.zeros(blocks), np.eye(blocks).repeat(30, axis=1)]),
        b_eq=np.ones(blocks),
    )
    found = solve_game(responder(risks), Game(np.ones(6), blocks=blocks))
    assert found.risk.max() == pytest.approx(whole.fun)
    assert found.weights @ [risks[rule] for rule in found.rules] == pytest.approx(found.risk)
    assert (risks @ found.prior).min(axis=1).sum() == pytest.approx(whole.fun)


def test_a_constraint_gives_the_test_of_neyman_and_pearson():
    null, other = np.array([0.7, 0.2, 0.1]), np.array([0.1, 0.3, 0.6])
    # At each outcome, accepting risks a miss, and rejecting adds to the size.
    risks = np.array([[[miss, 0], [0, size]] for size, miss in zip(null, other, strict=True)])
    game = Game(np.ones(2), constraints=1, blocks=3)
    game.set_target(np.array([0, 0.15]))
    game.add(risks[:, 0], [(outcome, 0) for outcome in range(3)], np.arange(3))
    found = solve_game(responder(risks), game)
    assert found.risk == pytest.approx([0.1 + 0.75 * 0.3, 0.15])
    assert dict(zip(found.rules, found.weights, strict=True))[1, 1] == pytest.approx(0.25)
    # The multiplier is the critical likelihood ratio.
    assert found.prior == pytest.approx([1, 0.3 / 0.2])
