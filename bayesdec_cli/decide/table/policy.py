"""Following a table's best policy forwards: its rows, its risk profile and its tree."""

from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.decide.choice import Chooser
from bayesdec_cli.decide.engine import Given
from bayesdec_cli.decide.profile import Profile, profile_of
from bayesdec_cli.decide.solution import OUTLINE_BRANCHES, Branch, Step
from bayesdec_cli.decide.table.fold import Induction, expectation, normalised, option_names
from bayesdec_cli.decide.table.lattice import Move
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.table import Table

_WIDEST_FAN = 12

_Given: TypeAlias = dict[str, str | dict[str, int]]


class Visit(NamedTuple):
    """The `nodes` of a level that the policy reaches, each with its probability and its choice.

    `choice` is an action, or the number of actions plus an experiment, whose move is in `moves`.
    `posterior` is [state, node, 1], and `spent` [node, 1].
    """

    nodes: Array
    reach: Array
    choice: Array
    posterior: Array
    spent: Array
    moves: dict[int, Move]


class Course(Induction):
    """The fold-back of the base case, and what its policy reaches."""

    def __init__(self, table: Table, given: Given, chooser: Chooser) -> None:
        super().__init__(table, {}, given, chooser)
        self.names = [*table.actions, *(experiment.name for experiment in table.experiments)]
        self.visits = list(self._visits())

    def _visits(self) -> Iterator[Visit]:
        nodes: Array = np.zeros(1, dtype=int)
        reach: Array = np.ones(1)
        actions = len(self.table.actions)
        for depth, (level, stage) in enumerate(zip(self.levels, self.stages, strict=True)):
            options = [*range(actions * level.may_act)]
            options += [actions + move.experiment for move in level.moves]
            choice = np.array(options)[stage.choice[nodes, 0]]
            posterior = normalised(self.log_joint(depth)[:, nodes])[0]
            moves, flows = {}, []
            for move in level.moves:
                if (runs := choice == actions + move.experiment).any():
                    moves[actions + move.experiment] = move.of(nodes[runs])
                    flows.append((self._chances(move, posterior[:, runs]) * reach[runs]).ravel())
            yield Visit(nodes, reach, choice, posterior, self.spent(depth)[nodes], moves)
            if not moves:
                return
            children = np.concatenate([move.children.ravel() for move in moves.values()])
            arriving = np.bincount(children, np.concatenate(flows))
            nodes = arriving.nonzero()[0]
            reach = arriving[nodes]

    def _chances(self, move: Move, posterior: Array) -> Array:
        return expectation(self.bound.likelihoods[move.experiment], posterior)[..., 0]

    def _shown(self, scores: Array) -> list[float]:
        return (self.table.sign * self.attitude.certain(scores)[..., 0] + 0.0).tolist()

    def shares(self) -> Array:
        """The probability of each action, then the mean number of uses of each experiment."""
        choices = np.concatenate([visit.choice for visit in self.visits])
        reach = np.concatenate([visit.reach for visit in self.visits])
        return np.bincount(choices, reach, len(self.names))

    def profile(self) -> Profile:
        losses, chances = [], []
        for _, reach, choice, posterior, spent, _ in self.visits:
            acts = choice < len(self.table.actions)
            losses.append(self.bound.loss[choice[acts], :, 0] + spent[acts])
            chances.append((posterior[:, acts, 0] * reach[acts]).T)
        return profile_of(np.concatenate(losses).ravel(), np.concatenate(chances).ravel())

    def steps(self) -> Iterator[Step]:
        """A row for each reachable decision, the earlier first."""
        table = self.table
        known: dict[int, _Given] = {0: {}}
        for experiment, outcome in self.start.seen:
            known[0] = self._told(known[0], experiment, outcome)
        for stage, visit in zip(self.stages, self.visits, strict=False):
            nodes, reach, choice, posterior, _, moves = visit
            values = self._shown(stage.score[nodes])
            where = {node: at for at, node in enumerate(nodes.tolist())}
            current, known = known, {}
            for node, given in current.items():
                if (at := where.get(node)) is None:
                    continue
                yield Step(
                    given=given,
                    choose=self.names[choice[at]],
                    probability=float(reach[at]),
                    value=values[at],
                    posterior=dict(zip(table.states, posterior[:, at, 0].tolist(), strict=True)),
                )
                if move := moves.get(choice[at]):
                    children = move.children[:, move.nodes.searchsorted(node)].tolist()
                    for outcome, child in enumerate(children):
                        if child not in known:
                            known[child] = self._told(given, move.experiment, outcome)

    def _told(self, given: _Given, index: int, outcome: int) -> _Given:
        experiment = self.table.experiments[index]
        result = experiment.outcomes[outcome]
        if min(experiment.max_repeats, self.table.max_experiments) == 1:
            return given | {experiment.name: result}
        counts = given.get(experiment.name) or dict.fromkeys(experiment.outcomes, 0)
        assert isinstance(counts, dict)
        return given | {experiment.name: counts | {result: counts[result] + 1}}

    def outline(self) -> Branch:
        """Breadth first. Below the first decision, only chosen experiments are opened."""
        root = Branch("", "decision", None, self._shown(self.stages[0].score)[0], children=[])
        waiting = deque([(root, 0, 0)])
        count = 0
        while waiting and count < OUTLINE_BRANCHES:
            branch, depth, node = waiting.popleft()
            stage, options = self.stages[depth], branch.children
            assert isinstance(options, list)
            if stage.scores is None:
                break
            level = self.levels[depth]
            names = option_names(self.table, level)
            moves = dict(enumerate(level.moves, len(names) - len(level.moves)))
            open_ = np.isfinite(stage.scores[:, node, 0]).nonzero()[0]
            values = self._shown(stage.scores[open_, node])
            for option, value in zip(open_.tolist(), values, strict=True):
                chosen = option == stage.choice[node, 0]
                move, name = moves.get(option), names[option]
                results: list[Branch] = []
                more = 0
                if move and (chosen or depth == 0):
                    found, more = self._outcomes(depth, move, node)
                    results = [result for result, _ in found]
                    waiting += [(result, depth + 1, child) for result, child in found]
                kind: Literal["chance", "end"] = "chance" if move else "end"
                options.append(Branch(name, kind, None, value, None, bool(chosen), results, more))
                count += 1 + len(results)
        return root

    def _outcomes(self, depth: int, move: Move, node: int) -> tuple[list[tuple[Branch, int]], int]:
        """The first possible outcomes, each with its node, and how many more there are."""
        children = move.of(np.array([node])).children[:, 0]
        chances = self._chances(move, normalised(self.log_joint(depth)[:, [node]])[0])[:, 0]
        shown, others = np.split(chances.nonzero()[0], [_WIDEST_FAN])
        values = self._shown(self.stages[depth + 1].score[children[shown]])
        names = self.table.experiments[move.experiment].outcomes
        return [
            (
                Branch(names[at], "decision", None, value, float(chances[at]), False, []),
                children[at],
            )
            for at, value in zip(shown.tolist(), values, strict=True)
        ], len(others)
