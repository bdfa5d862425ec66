"""Following a table's best policy forwards: its rows, its risk profile and its tree."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.profile import Profile, profile_of
from bayesdec_cli.decide.solution import OUTLINE_BRANCHES, Branch, Step
from bayesdec_cli.decide.table.evidence import Move
from bayesdec_cli.decide.table.fold import Stage, expectation, option_names
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.table import BoundTable, Table

_WIDEST_FAN = 12


class Visit(NamedTuple):
    """The `nodes` of a stage that the policy reaches, each with its probability and its choice.

    `choice` is an action, or the number of actions plus an experiment.
    """

    stage: Stage
    nodes: Array
    reach: Array
    choice: Array


class Course:
    """The fold-back of a base case, and what its policy reaches."""

    def __init__(
        self, table: Table, bound: BoundTable, stages: Sequence[Stage], attitude: Attitude
    ) -> None:
        self.table, self.bound, self.stages, self.attitude = table, bound, stages, attitude
        self.names = [*table.actions, *(experiment.name for experiment in table.experiments)]
        self.visits = list(self._visits())

    def _visits(self) -> Iterator[Visit]:
        nodes: Array = np.zeros(1, dtype=int)
        reach: Array = np.ones(1)
        actions = len(self.table.actions)
        for stage in self.stages:
            moves = stage.level.moves
            options = [*range(actions * stage.level.may_act)]
            options += [actions + move.experiment for move in moves]
            choice = np.array(options)[stage.choice[nodes, 0]]
            yield Visit(stage, nodes, reach, choice)
            children, flows = [], []
            for move in moves:
                if (runs := choice == actions + move.experiment).any():
                    below, chances = self._results(stage, move, nodes[runs])
                    children.append(below.ravel())
                    flows.append((chances * reach[runs]).ravel())
            if not children:
                return
            arriving = np.bincount(np.concatenate(children), np.concatenate(flows))
            nodes = arriving.nonzero()[0]
            reach = arriving[nodes]

    def _results(self, stage: Stage, move: Move, nodes: Array) -> tuple[Array, Array]:
        """The children of `nodes` and their probabilities, both [outcome, node]."""
        likelihood = self.bound.likelihoods[move.experiment]
        chances = expectation(likelihood, stage.posterior[:, nodes])[..., 0]
        return move.children[:, move.nodes.searchsorted(nodes)], chances

    def _shown(self, scores: Array) -> list[float]:
        return (self.table.sign * self.attitude.certain(scores)[..., 0] + 0.0).tolist()

    def shares(self) -> Array:
        """The probability of each action, then the mean number of uses of each experiment."""
        choices = np.concatenate([visit.choice for visit in self.visits])
        reach = np.concatenate([visit.reach for visit in self.visits])
        return np.bincount(choices, reach, len(self.names))

    def profile(self) -> Profile:
        losses, chances = [], []
        for stage, nodes, reach, choice in self.visits:
            acts = choice < len(self.table.actions)
            losses.append(self.bound.loss[choice[acts], :, 0] + stage.spent[nodes[acts]])
            chances.append((stage.posterior[:, nodes[acts], 0] * reach[acts]).T)
        return profile_of(np.concatenate(losses).ravel(), np.concatenate(chances).ravel())

    def steps(self, seen: Sequence[tuple[int, int]]) -> Iterator[Step]:
        """A row for each reachable decision, the earlier first."""
        table = self.table
        known: dict[int, dict[str, str | dict[str, int]]] = {0: {}}
        for experiment, outcome in seen:
            known[0] = self._told(known[0], experiment, outcome)
        for stage, nodes, reach, choice in self.visits:
            values = self._shown(stage.score[nodes])
            moves = {len(table.actions) + move.experiment: move for move in stage.level.moves}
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
                    posterior=dict(
                        zip(table.states, stage.posterior[:, node, 0].tolist(), strict=True)
                    ),
                )
                if move := moves.get(choice[at]):
                    children = move.children[:, move.nodes.searchsorted(node)].tolist()
                    for outcome, child in enumerate(children):
                        if child not in known:
                            known[child] = self._told(given, move.experiment, outcome)

    def _told(
        self, given: dict[str, str | dict[str, int]], index: int, outcome: int
    ) -> dict[str, str | dict[str, int]]:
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
            names = option_names(self.table, stage.level)
            moves = dict(enumerate(stage.level.moves, len(names) - len(stage.level.moves)))
            open_ = np.isfinite(stage.scores[:, node, 0]).nonzero()[0]
            values = self._shown(stage.scores[open_, node])
            for option, value in zip(open_.tolist(), values, strict=True):
                chosen = option == stage.choice[node, 0]
                move, name = moves.get(option), names[option]
                results: list[Branch] = []
                more = 0
                if move and (chosen or depth == 0):
                    found = list(self._outcomes(depth, move, node))
                    results = [result for result, _ in found[:_WIDEST_FAN]]
                    more = len(found) - len(results)
                    waiting += [(result, depth + 1, child) for result, child in found[:_WIDEST_FAN]]
                kind: Literal["chance", "end"] = "chance" if move else "end"
                options.append(Branch(name, kind, None, value, None, bool(chosen), results, more))
                count += 1 + len(results)
        return root

    def _outcomes(self, depth: int, move: Move, node: int) -> Iterator[tuple[Branch, int]]:
        children, chances = self._results(self.stages[depth], move, np.array([node]))
        possible = chances[:, 0].nonzero()[0]
        values = self._shown(self.stages[depth + 1].score[children[possible, 0]])
        outcomes = self.table.experiments[move.experiment].outcomes
        for at, value in zip(possible.tolist(), values, strict=True):
            chance = float(chances[at, 0])
            yield Branch(outcomes[at], "decision", None, value, chance, False, []), children[at, 0]
