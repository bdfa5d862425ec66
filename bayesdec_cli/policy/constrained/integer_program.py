"""The best pure policy under constraints, as a mixed-integer linear program on the sequence form.

A point is an information set, and a sequence is a point with one of its options. With x the
realisation plan (von Stengel, 1996), here called the flow, the program is

    minimise cost . x   subject to   excess_k . x <= -margin_k for each constraint k,

and to the conservation of flow at each point, which `sequence_form` states.

Each sequence has a variable for its flow, as a share of the most that its point can have. Where a
point has one history, that share is 0 or 1. Where histories meet, or points must choose alike, the
share is continuous, and a binary variable for each option says which one may have any. Branch and
bound proves the solution optimal unless it reaches its limit on nodes.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.numerics.linear_programs import Program, Sparse
from bayesdec_cli.policy.constrained.sequence_form import SequenceForm


def best_among(
    form: SequenceForm,
    rows: Array,
    margins: Array,
    candidates: Array,
    start: Array | None,
    nodes: int,
) -> tuple[Array | None, bool]:
    """The best choice [point] that takes only `candidates` [sequence], and whether that is proven.

    `rows` [sequence, 1 + constraint] has the cost and each constraint's excess over its limit,
    scaled to about one. Each excess must stay its margin below 0. Branch and bound begins from the
    policy `start`, if that takes only candidates, and stops after so many `nodes`. The choice is
    None if no feasible policy was found.
    """
    kept, most = np.flatnonzero(candidates), form.reach(np.add)
    column, owner, count = np.cumsum(candidates) - 1, form.owner[kept], len(kept)
    shared = form.shared
    # The sequences that need a binary variable, and the set of points that each belongs to.
    switched = np.flatnonzero((shared | form.forgets)[owner] & (owner > 0))
    sets = np.unique((form.same[owner] if form.forgets else owner)[switched], return_inverse=True)[
        1
    ]
    width = int(form.option.max()) + 1
    pairs, switch = np.unique(sets * width + form.option[kept[switched]], return_inverse=True)
    size = count + len(pairs)
    scaled = rows[kept] * most[owner, None]
    integer = np.append(~shared[owner], np.ones(len(pairs), dtype=bool))
    program = Program(np.pad(scaled[:, 0], (0, len(pairs))), 0.0, 1.0, integer, mip_max_nodes=nodes)
    if len(margins):
        program.add_rows(np.pad(scaled[:, 1:].T, [(0, 0), (0, len(pairs))]), high=-margins)

    # The flow out of each point equals the flow into it, and is 1 at the start.
    used = candidates[form.source]
    source, target = form.source[used], form.target[used]
    shares = form.scale[used] * most[form.owner[source]] / most[target]
    cells, at = np.unique(target * size + column[source], return_inverse=True)
    balance = Sparse(
        np.append(owner, cells // size),
        np.append(np.arange(count), cells % size),
        np.append(np.ones(count), -np.bincount(at, shares)),
        (len(form.same), size),
    )
    program.add_rows(balance, *[np.eye(1, len(form.same))[0]] * 2)
    if len(pairs):
        each, ones = np.arange(len(switched)), np.ones(len(switched))
        entries = np.tile(each, 2), np.append(switched, count + switch), np.append(ones, -ones)
        program.add_rows(Sparse(*entries, (len(each), size)), high=0.0)
        one_option = pairs // width, count + np.arange(len(pairs)), np.ones(len(pairs))
        program.add_rows(Sparse(*one_option, (int(sets.max()) + 1, size)), high=1.0)
    if start is not None and candidates[(flow := form.flow(start)) > 0].all():
        x = np.append(flow[kept] / most[owner], np.zeros(len(pairs)))
        x[count + switch[x[switched] > 0]] = 1.0
        program.start_from(np.where(integer, x.round(), x))
    try:
        found = program.solve()
    except ConvergenceError:
        return None, False
    if found is None:
        return None, True
    weights = np.zeros(len(candidates))
    weights[kept] = found.x[:count] + 1
    weights[kept[switched]] += found.x[count + switch]
    return np.lexsort((-weights, form.owner))[form.first[:-1]], found.proven
