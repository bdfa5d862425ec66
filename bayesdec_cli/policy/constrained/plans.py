"""A pure policy that may depend on the whole history, held as a table of transitions.

A kind's own `Policy` sees only what matters without constraints. A bound can make any part of the
past matter, so such a policy, here called a plan, keeps a memory: from the memory and what is seen
next, a `HistoryPlan` gives an option and the next memory. Memories are hashes of the histories, so
a plan means the same at any values of the parameters.
"""

import pickle
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.model.measures import Variables
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.constrained.sequence_form import SequenceForm
from bayesdec_cli.policy.paths import ROOM, Labels, Question, Rows, Walk, rehashed

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh

# Columns of the state: a hash of what has been seen since the last decision, and a plan's memory.
SEEN, MEMORY = "seen", "memory"


class WalkSetting(NamedTuple):
    """How histories were told apart: on which `mesh`, and if they merge, by what variables."""

    mesh: "Mesh | None"
    merges: bool
    variables: Variables


class HistoryPlan(NamedTuple):
    """Each of the sorted `keys` hashes a memory and an observation, and has its entry in `options`
    and in `memories`.

    The first decision takes `opening`, and leaves the memory `after`, where it sees nothing.
    """

    keys: Array
    options: Array
    memories: Array
    setting: WalkSetting
    opening: int = 0
    after: int = 0

    @property
    def identity(self) -> bytes:
        mesh = pickle.dumps(self.setting.mesh)
        return self.keys.tobytes() + self.options.tobytes() + b"%d" % self.opening + mesh

    def find(self, memory: Array, label: Array) -> tuple[Array, Array]:
        """The place of each row's entry, and whether it has one."""
        keys = rehashed(memory, label)
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return at, self.keys[at] == keys

    def step(self, rows: Rows, label: Array, question: Question) -> tuple[Array, Array]:
        """Each row's option and memory. A history that it never met takes the first option."""
        if question.opening:
            return np.full(rows.size, self.opening), np.full(rows.size, self.after, dtype=np.uint64)
        at, known = self.find(rows.state[MEMORY], label)
        if self.setting.merges and question.same is not None and not known.all():
            raise LimitError("the tree has too many histories to follow a policy at other values")
        offered = np.broadcast_to(question.offered, (len(question.offered), rows.size))
        option = np.where(known, self.options[at], 0)
        option = np.where(offered[option, np.arange(rows.size)], option, offered.argmax(axis=0))
        return option, self.memories[at]


def plan_of(form: SequenceForm, choice: Array, live: Array, setting: WalkSetting) -> HistoryPlan:
    """Of the policy with a `choice` [point], in a case that can reach the `live` points."""
    taken = form.flow(choice) > 0
    memory = np.zeros(len(form.same), dtype=np.uint64)
    used = taken[form.source] & live[form.target]
    options, keys = form.option[choice], np.zeros(len(used), dtype=np.uint64)
    for points, _, edges in form.steps:
        keys[edges] = rehashed(memory[form.owner[form.source[edges]]], form.label[edges])
        np.add.at(memory, form.target[edges], keys[edges] * used[edges])
        memory[points] = rehashed(memory[points], options[points])
    order = np.flatnonzero(used)[keys[used].argsort()]
    targets = form.target[order]
    plan = HistoryPlan(keys[order], options[targets], memory[targets], setting)
    return plan._replace(opening=int(options[1]), after=int(memory[1])) if form.opening else plan


class PlanWalk(Walk):
    """Notes what each decision sees, and can follow a `plan`."""

    def __init__(
        self,
        problem: Problem,
        variables: Variables,
        summed: frozenset[str],
        setting: WalkSetting,
        plan: HistoryPlan | None,
        room: int = ROOM,
    ) -> None:
        kept = setting.variables if setting.merges else Variables()
        super().__init__(problem, variables | kept, summed, room)
        self.plan, self.merges, self.remembered = plan, setting.merges, kept.names

    def start(self, cases: int) -> Rows:
        rows = super().start(cases)
        rows.state[SEEN] = rows.state[MEMORY] = np.zeros(cases, dtype=np.uint64)
        return rows

    def binned(self, rows: Rows, name: str, most: int) -> Rows:
        """A total that tells histories apart must stay as it is."""
        return rows if name in self.remembered else super().binned(rows, name, most)

    def observe(self, rows: Rows, labels: Labels, index: Array, apart: bool = True) -> None:
        if apart:
            rows.state[SEEN] = rehashed(rows.state[SEEN], index)

    def label(self, rows: Rows, question: Question) -> Array:
        """What each row has seen since its last decision, which it then forgets."""
        seen, rows.state[SEEN] = rows.state[SEEN], np.zeros(rows.size, dtype=np.uint64)
        return question.same if self.merges and question.same is not None else seen

    def decide(self, rows: Rows, question: Question) -> tuple[Rows, Array]:
        assert self.plan is not None
        option, rows.state[MEMORY] = self.plan.step(rows, self.label(rows, question), question)
        return rows, option
