import numpy as np
import pytest

from bayesdec_cli.decide.linear import Program, Sparse


def test_optimum_and_duals():
    program = Program(np.array([-3.0, -5.0]))
    program.add_rows(np.array([[1, 0], [0, 2], [3, 2]]), high=np.array([4, 12, 18]))
    found = program.optimum()
    assert found.value == pytest.approx(-36)
    assert found.x == pytest.approx([2, 6])
    assert found.duals == pytest.approx([0, -1.5, -1])


def test_changes_after_a_solve():
    program = Program(np.array([2.0, 3.0]))
    program.add_rows(Sparse(np.array([0, 0]), np.array([1, 0]), np.ones(2), (1, 2)), low=1)
    assert program.optimum().value == pytest.approx(2)
    program.add_columns(np.array([1.0]), np.array([[1.0]]), upper=0.5)
    assert program.optimum().x == pytest.approx([0.5, 0, 0.5])
    program.bound_columns(np.array([0, 1]), 0, 0)
    assert program.solve() is None
    program.bound_rows(np.array([0]), 0.25, np.inf)
    assert program.optimum().value == pytest.approx(0.25)


def test_integer_variables():
    program = Program(-np.array([5.0, 4.0, 3.0]), upper=1, integer=np.ones(3, dtype=bool))
    program.add_rows(np.array([4.0, 3.0, 2.0]), high=5)
    program.start_from(np.array([1.0, 0, 0]))
    assert program.optimum().x == pytest.approx([0, 1, 1])
