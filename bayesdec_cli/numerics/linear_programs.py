"""Linear and integer programs, solved by HiGHS (Huangfu and Hall, 2018).

A linear program is solved by the revised simplex method, from its last basis after each change, as
column generation and cutting planes need. An integer program is solved by branch and bound.
HiGHS's tolerances are absolute, so callers scale their numbers to about one.
"""

from threading import Event, Thread
from typing import Any, NamedTuple

import highspy
import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ConvergenceError

_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
    "mip_feasibility_tolerance": 1e-9,
    "mip_rel_gap": 1e-9,
    "mip_abs_gap": 1e-12,
}
_LOOSER = {"primal_feasibility_tolerance": 1e-8, "dual_feasibility_tolerance": 1e-8}
# An ill-conditioned basis can put the tightest tolerances out of reach, or stop one method.
_FALLBACKS: tuple[dict[str, object], ...] = (
    {},
    {"simplex_scale_strategy": 0},
    {"simplex_scale_strategy": 0, "simplex_strategy": 4},
    {"presolve": "on", "solver": "ipm"},
)
_Status = highspy.HighsModelStatus
_SOLVED = (_Status.kOptimal, _Status.kSolutionLimit)
_HINT = "the problem's numbers may span too many powers of ten"
# Seconds between looks for Ctrl-C, which on Windows does not end a wait by itself.
_POLL = 0.1


class Sparse(NamedTuple):
    """A matrix by its nonzero entries, in any order and each at most once."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int]


class Optimum(NamedTuple):
    """`duals` are the rates at which `value` grows with each row's binding bound.

    `proven` is false where an integer program stopped at its `mip_max_nodes`.
    """

    value: float
    x: Array
    duals: Array
    proven: bool = True


class Program:
    """Minimise cost @ x, with lower <= x <= upper and low <= matrix @ x <= high for each row.

    After a change, `solve` starts from the last basis. `options` are HiGHS's own.
    """

    def __init__(
        self,
        cost: Array,
        lower: Value = 0.0,
        upper: Value = np.inf,
        integer: Array | None = None,
        **options: object,
    ) -> None:
        self._highs, self._integer = highspy.Highs(), integer is not None
        self._configure({**_OPTIONS, "presolve": "off" if integer is None else "on", **options})
        _accepted(self._highs.addVars(len(cost), *_filled(len(cost), lower, upper)))
        self.set_cost(cost)
        if integer is not None:
            which = np.flatnonzero(integer).astype(np.int32)
            self._highs.changeColsIntegrality(len(which), which, np.ones(len(which), np.uint8))

    def add_rows(self, matrix: Array | Sparse, low: Value = -np.inf, high: Value = np.inf) -> None:
        """`matrix` is [row, column]."""
        entries = _sparse(matrix)
        count = entries.shape[0]
        packed = _packed(entries.rows, entries.columns, entries.values, count)
        _accepted(self._highs.addRows(count, *_filled(count, low, high), *packed))

    def add_columns(
        self, cost: Array, matrix: Array | Sparse, lower: Value = 0.0, upper: Value = np.inf
    ) -> None:
        """`matrix` is [row, new column]."""
        entries = _sparse(matrix)
        packed = _packed(entries.columns, entries.rows, entries.values, len(cost))
        _accepted(self._highs.addCols(len(cost), *_filled(len(cost), cost, lower, upper), *packed))

    def set_cost(self, cost: Array) -> None:
        columns = np.arange(len(cost), dtype=np.int32)
        _accepted(self._highs.changeColsCost(len(cost), columns, *_filled(len(cost), cost)))

    def bound_columns(self, columns: Array, lower: Value, upper: Value) -> None:
        """`columns` are indices in rising order, as are the `rows` of `bound_rows`."""
        bounds = _filled(len(columns), lower, upper)
        _accepted(
            self._highs.changeColsBounds(len(columns), np.asarray(columns, np.int32), *bounds)
        )

    def bound_rows(self, rows: Array, low: Value, high: Value) -> None:
        for row, least, most in zip(rows, *_filled(len(rows), low, high), strict=True):
            _accepted(self._highs.changeRowBounds(int(row), least, most))

    def start_from(self, x: Array) -> None:
        """Give an integer program a feasible point to improve on."""
        self._highs.setSolution(len(x), np.arange(len(x), dtype=np.int32), *_filled(len(x), x))

    def solve(self) -> Optimum | None:
        """The optimum, at a vertex; None where nothing is feasible. It must be bounded."""
        status = self._run((*_SOLVED, _Status.kInfeasible))
        return None if status == _Status.kInfeasible else self._found(status)

    def optimum(self) -> Optimum:
        """As `solve`, for a program that is feasible by construction."""
        return self._found(self._run(_SOLVED))

    def _run(self, wanted: tuple[object, ...]) -> object:
        highs = self._highs
        self._run_once()
        for resort in _FALLBACKS:
            if highs.getModelStatus() in wanted:
                break
            usual = {name: highs.getOptionValue(name)[1] for name in {**_LOOSER, **resort}}
            self._configure({**_LOOSER, **resort})
            highs.passModel(highs.getLp())
            self._run_once()
            self._configure(usual)
        if (status := highs.getModelStatus()) not in wanted:
            reason = highs.modelStatusToString(status)
            raise ConvergenceError(f"a linear program could not be solved ({reason})", hint=_HINT)
        if status == _Status.kSolutionLimit and not highs.getSolution().value_valid:
            raise ConvergenceError("an integer program reached its limit without any solution")
        return status

    def _run_once(self) -> None:
        highs = self._highs
        if self._integer:
            _run_interruptibly(highs)
        elif (
            highs.run() == highspy.HighsStatus.kError and highs.getModelStatus() == _Status.kNotset
        ):
            # Each thread has one pool of workers, sized by whoever ran HiGHS in it first. Where
            # that was the host program, 0 takes its pool as it is.
            highs.setOptionValue("threads", 0)
            highs.run()

    def _found(self, status: object) -> Optimum:
        found, value = self._highs.getSolution(), self._highs.getObjectiveValue()
        x, duals = np.array(found.col_value), np.array(found.row_dual)
        return Optimum(value, x, duals, status == _Status.kOptimal)

    def _configure(self, options: dict[str, object]) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)


def _accepted(status: object) -> None:
    """HiGHS leaves out what it refuses, and would then solve another program."""
    if status == highspy.HighsStatus.kError:
        raise ConvergenceError("a linear program could not be set up", hint=_HINT)


def _run_interruptibly(highs: Any) -> None:
    """Run in another thread, since Python sees Ctrl-C only between calls of compiled code."""
    done = Event()

    def run() -> None:
        try:
            highs.run()
        finally:
            done.set()

    highs.HandleUserInterrupt = True
    try:
        Thread(target=run).start()
        while not done.wait(_POLL):
            pass
    except KeyboardInterrupt:
        highs.cancelSolve()
        raise


def _filled(count: int, *values: Value) -> list[Array]:
    return [np.full(count, value, dtype=float) for value in values]


def _sparse(matrix: Array | Sparse) -> Sparse:
    if isinstance(matrix, Sparse):
        return matrix
    dense = np.atleast_2d(matrix)
    rows, columns = np.nonzero(dense)
    return Sparse(rows, columns, dense[rows, columns], (len(dense), dense.shape[1]))


def _packed(major: Array, minor: Array, values: Array, count: int) -> tuple[object, ...]:
    """The entries in compressed form, as HiGHS takes them."""
    order = np.argsort(major, kind="stable")
    starts = np.searchsorted(major[order], np.arange(count)).astype(np.int32)
    return len(order), starts, minor[order].astype(np.int32), values[order].astype(float)
