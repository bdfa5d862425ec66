"""The shared solver of Markov decision processes, on the two-state example of Puterman (1994)."""

import numpy as np
import pytest

from bayesdec_cli.numerics.markov_chains import Transitions, WeightedBranches
from bayesdec_cli.policy.mdp import NO_LOSS, Branches, Mdp, MdpSolver

FACTOR = 0.95


def epoch(second_reward=-1.0):
    """In the first state, take 5 and stay by even chance, or take 10 and move on for good."""
    loss = -np.array([[5, second_reward], [10, -np.inf]])[..., None]
    p = np.array([[0.5, 0], [0.5, 1]])[..., None]
    return [
        Branches(np.array([[0, 1], [1, 1]]), 2, None, loss, None),
        Branches(np.array([[0, 0], [1, 1]]), 2, p, NO_LOSS, np.array([FACTOR])),
    ]


def test_policy_iteration_finds_the_published_policy_and_values():
    solved = MdpSolver(Mdp.of_epochs([epoch()], 0)).solve()
    assert solved.choices[0, 0] == 0
    assert -solved.values[:2, 0] == pytest.approx([-60 / 7, -20])


def test_a_policy_that_is_held_is_only_evaluated():
    solved = MdpSolver(Mdp.of_epochs([epoch()], 0), {0: np.array([[1], [1]])}).solve()
    assert -solved.values[:2, 0] == pytest.approx([-9, -20])


def test_epochs_before_the_loop_change_nothing_and_visits_give_the_totals():
    solved = MdpSolver(Mdp.of_epochs([epoch()] * 5, 3)).solve()
    rewards, policy = np.array([5.0, -1] * 5 + [0]), solved.under_policy()
    assert -solved.values[0, 0] == pytest.approx(-60 / 7)
    assert policy.visits()[:, 0] @ rewards == pytest.approx(-60 / 7)
    assert policy.totals(rewards[:, None, None])[0].item() == pytest.approx(-60 / 7)


def test_a_state_that_must_lead_to_an_infinite_loss_has_one():
    solved = MdpSolver(Mdp.of_epochs([epoch(-np.inf)], 0)).solve()
    assert np.isinf(solved.values[:2]).all()


def test_a_step_with_one_branch_leaves_out_the_moves_that_cannot_happen():
    step = WeightedBranches(np.array([[1, 0]]), 2, np.array([[[1.0], [0.0]]]))
    moves = Transitions.through([step], 2)
    assert (moves.sources.tolist(), moves.targets.tolist()) == ([0], [1])
