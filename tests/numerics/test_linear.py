from _thread import interrupt_main
from concurrent.futures import ThreadPoolExecutor
from threading import Timer

import highspy
import numpy as np
import pytest

from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.numerics.linear_programs import Program, Sparse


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


def test_a_row_that_highs_refuses_is_an_error():
    with pytest.raises(ConvergenceError, match="could not be set up"):
        Program(np.ones(2)).add_rows(np.array([1e20, 1.0]), low=1)


def subset_sums(**options):
    """Market-split equations, which branch and bound settles only very slowly."""
    weights = np.random.default_rng(0).integers(0, 100, (5, 40)).astype(float)
    program = Program(np.zeros(40), upper=1, integer=np.ones(40, dtype=bool), **options)
    program.add_rows(weights, *[weights.sum(axis=1) // 2] * 2)
    return program


def test_a_limit_reached_without_a_solution_is_an_error():
    with pytest.raises(ConvergenceError, match="without any solution"):
        subset_sums(mip_max_nodes=1).optimum()


def test_ctrl_c_ends_an_integer_program_before_its_limit():
    program = subset_sums(time_limit=30.0)
    Timer(0.2, interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program.optimum()
    assert program._highs.getModelStatus() != highspy.HighsModelStatus.kTimeLimit


def test_after_the_host_program_has_run_highs_on_two_threads():
    def host():
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 2)
        highs.addVar(0, 1)
        assert highs.run() == highspy.HighsStatus.kOk
        test_optimum_and_duals()
        test_integer_variables()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(host).result()
