"""The policy of a recurring tree in words: its rules, its outline and its risk profile.

`induction` finds a choice and a value for every state. The decisions that the policy can reach are
handed to `policy.rules`, which merges their choices into a few rules. The outline is the first
levels of the tree, with their values.

The risk profile is the distribution of the discounted total. Paths that meet in a state may differ
in their total so far and in their discount so far. If they never do, as when an option pays only at
its end, each leaf has one total, whose probability is the mean number of visits. Otherwise the
paths are followed by `forward`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, equal_rows, to_digits
from bayesdec_cli.kinds.tree.model import DISCOUNT_SO_FAR, Node
from bayesdec_cli.kinds.tree.policy import DRAWN_AS, drawn_ways, given_along
from bayesdec_cli.kinds.tree.recurring.dynamics import EVERYWHERE, TOTAL_SO_FAR
from bayesdec_cli.kinds.tree.recurring.graph_numbers import LOSS
from bayesdec_cli.kinds.tree.recurring.induction import RecurringSolver
from bayesdec_cli.policy.describe import OutlineNode, outline
from bayesdec_cli.policy.profile import Profile, profile_of
from bayesdec_cli.policy.rules import Actions, RuleSet, StatePolicy
from bayesdec_cli.policy.solution import Branch, Step

# The outline goes no deeper than this, since a recursion would fill it with one long path.
_DEEPEST = 12
# Two paths have one discount if they agree to this share. States rarer than that are not compared.
_SAME_DISCOUNT = 1e-9
_TOO_RARE = 1e-14

# A vertex of the outline, the loss on the way to it, the discount so far, and its depth.
_Drawn: TypeAlias = tuple[int, float, float, int]


class RecurringPolicy:
    """The policy that backward induction has found for one set of parameter values."""

    def __init__(self, solved: RecurringSolver) -> None:
        self.solved, self.numbers, self.graph = solved, solved.numbers, solved.graph
        self.nodes, self.tree = solved.nodes, solved.numbers.dynamics.tree
        visits, endless = solved.visits
        self.visits, self._endless = visits[:, 0], endless[:, 0]

    def steps(self) -> Iterator[Step]:
        """The first choice, if one comes first, and then the rules of each decision."""
        solved, start = self.solved, self.numbers.start
        rules = (
            replace(rule, node=self.nodes[at].name, given=self._ways[at])
            for at, rule_set in self.rule_sets.items()
            for rule in rule_set.rules()
        )
        if not solved.options:
            return rules
        node, option = self.nodes[start.node], solved.first_choice.item()
        loss = solved.by_option()[solved.options.index(option)].item()
        first = Step(
            node=node.name,
            given=given_along(start.said),
            choose=node.branches[option].label,
            probability=1.0,
            value=self.tree.sign * loss + 0.0,
        )
        return chain([first], rules)

    def actions(self) -> Actions:
        rule_sets = [*self.rule_sets.values()]
        return Actions({one.policy.node: one.frequencies() for one in rule_sets}, rule_sets)

    @cached_property
    def rule_sets(self) -> dict[int, RuleSet]:
        """Of each decision that the policy can reach, but for a first one that never recurs."""
        found = {}
        for at in self.solved.decisions:
            own = self.graph.vertices[at]
            once = at == self.numbers.start.node and own.size == 1 and not self._endless[0]
            if self.visits[own.span].any() and not (once and self.visits[0] <= 1):
                found[at] = RuleSet(self._by_state(at))
        return found

    @cached_property
    def _ways(self) -> dict[int, dict[str, str | dict[str, int]]]:
        """For each decision, the outcomes since the top of its subtree.

        Where that leaves two of one name alike, they have the whole path and the subtree's name.
        """
        tops = {0: "none", **{at: name for name, at in self.tree.subtrees.items()}}
        paths, seen = {}, {}
        waiting: list[tuple[int, str, list[tuple[Node, str]]]] = [
            (*top, []) for top in tops.items()
        ]
        while waiting:
            at, subtree, path = waiting.pop()
            if (node := self.nodes[at]).kind == "decision":
                paths[at] = [("subtree", subtree), *((one.name, label) for one, label in path)]
                seen[at] = tuple((one.name, label) for one, label in path if one.kind == "chance")
            for edge in node.branches:
                if edge.to is not None and edge.to not in tops:
                    waiting.append(
                        (edge.to, subtree, path + [(node, edge.label)] * bool(edge.label))
                    )
        counts = Counter((self.nodes[at].name, outcomes) for at, outcomes in seen.items())
        alike = {name for (name, _), count in counts.items() if count > 1}
        return {
            at: given_along((paths if self.nodes[at].name in alike else seen)[at]) for at in seen
        }

    def _by_state(self, at: int) -> StatePolicy:
        """The choice, the expected number of visits and the value in each state of one decision."""
        solved, own, node = self.solved, self.graph.vertices[at], self.nodes[at]
        state = {name: x[:, 0] for name, x in self.numbers.states[at].items()}
        visits, value = self.visits[own.span], solved.values[own.span]
        if endless := bool(self._endless[own.span].any()):
            # The states that are left for good have no share in the long run.
            visits = visits * self._endless[own.span]
        if TOTAL_SO_FAR in state:
            value = solved.attitude.certain(value) - self.tree.sign * state[TOTAL_SO_FAR][:, None]
        value = self.tree.sign * value[:, 0]
        if DISCOUNT_SO_FAR in state:
            value /= state[DISCOUNT_SO_FAR]
        clocks = self._clocks(at, state)
        state = {name: x for name, x in state.items() if name not in clocks[1:]}
        shared = sum(self.nodes[other].name == node.name for other in solved.decisions) > 1
        where = ", ".join(f"{name} = {seen}" for name, seen in self._ways[at].items())
        policy = StatePolicy(
            f"{node.name} ({where})" if shared and where else node.name,
            [edge.label for edge in node.branches],
            state,
            solved.decisions[at][:, 0],
            visits,
            value,
            clock=clocks[0] if clocks else None,
            endless=endless or self.graph.cut_short,
        )
        if self.numbers.moved:
            return _one_for_each_state(policy, self.numbers.alive[at])
        return self._with_thresholds(at, policy) if self.tree.draws else policy

    def _clocks(self, at: int, state: dict[str, Array]) -> list[str]:
        """The variables that index time: constant in each block, and monotone across blocks."""
        firsts = self.graph.block_starts(at)
        found = []
        for name, x in state.items() if self.graph.layered and len(firsts) > 1 else ():
            ticks = np.diff(x[firsts])
            one_way = (ticks > 0).all() or (ticks < 0).all()
            if one_way and np.count_nonzero(x[1:] != x[:-1]) == len(ticks):
                found.append(name)
        return found

    def _with_thresholds(self, at: int, policy: StatePolicy) -> StatePolicy:
        """Put the point of indifference in place of the grid points on either side of it.

        This applies where the state holds exactly one discretised continuous chance node.
        """
        from bayesdec_cli.policy.continuous.discretise import threshold

        drawn = (self.nodes[one] for one in self.tree.draws)
        names = {
            node.name for node in drawn if node.distribution and not node.distribution.discrete
        }
        if len(seen := [name for name in policy.state if name in names]) != 1:
            return policy
        others = [to_digits(x) for name, x in policy.state.items() if name != seen[0]]
        order = np.lexsort([policy.state[seen[0]], *others])
        policy, scores = policy.take(order), self.solved.ahead(at, order)[..., 0]
        lines = np.cumsum([0, *np.any([np.diff(x[order]) != 0 for x in [*others, 0 * order]], 0)])
        points, choice = policy.state[seen[0]].copy(), policy.choice
        for below in np.flatnonzero(
            (choice[1:] != choice[:-1]) & (lines[1:] == lines[:-1])
        ).tolist():
            near = np.arange(max(below - 1, 0), min(below + 3, len(points)))
            near = near[lines[near] == lines[below]]
            with np.errstate(invalid="ignore"):
                gaps = scores[choice[below], near] - scores[choice[below + 1], near]
            cut = threshold(points[near], gaps, below - int(near[0])).stated
            policy.state[seen[0]][below : below + 2] = np.clip(cut, *points[below : below + 2])
        return policy

    def outline(self, loss: float) -> Branch:
        numbers, sign = self.numbers, self.tree.sign
        paid = numbers.from_root(LOSS, np.zeros(1)).item()
        return outline(
            Branch("", "end", None, sign * loss + 0.0),
            (0, paid, numbers.scale.item(), 0),
            self._expand,
            lambda scores: self.solved.attitude.amounts(np.array(scores), sign),
        )

    def _expand(self, drawn: _Drawn) -> OutlineNode[_Drawn]:
        vertex, before, scale, depth = drawn
        at, own = next(
            (at, own) for at, own in self.graph.vertices.items() if vertex < own.span.stop
        )
        node, row = self.nodes[at], vertex - own.first
        p, score, factor, children = self.solved.branches[at]

        def onward(way: int) -> _Drawn | None:
            later = scale if factor is None else scale * factor[way, row, 0]
            paid = before + scale * score[way, row, 0]
            return (children[way, row], paid, later, depth + 1) if children[way, row] >= 0 else None

        if node.kind == "link" and depth < _DEEPEST and (after := onward(0)):
            return self._expand(after)
        kind = DRAWN_AS.get(node.kind, "end")
        if node.kind not in ("decision", "chance"):
            return OutlineNode(kind, node.name or None)
        chances, scores = p[:, row, 0], self.solved.ahead(at, slice(row, row + 1)).ravel()
        if self.solved.attitude.additive:
            scores = before + scale * scores
        best = int(self.solved.decisions[at][row, 0]) if at in self.solved.decisions else None
        ways = np.flatnonzero(chances).tolist()
        branches = [
            (
                Branch(node.branches[way].label, "end", None, scores[way], chance, way == best),
                onward(way),
            )
            for way in (drawn_ways(ways, chances, scores, best) if depth < _DEEPEST else ())
            for chance in [float(chances[way]) if best is None else None]
        ]
        return OutlineNode(kind, node.name, branches, len(ways) - len(branches))


def _one_for_each_state(policy: StatePolicy, alive: Array) -> StatePolicy:
    """Drop the states that only other cases of the batch reach, and merge duplicate states."""
    if alive is not EVERYWHERE:
        policy = policy.take(alive[:, 0])
    policy = policy.take(np.argsort(-policy.visits, kind="stable"))
    table = np.column_stack([np.zeros(len(policy.choice)), *policy.state.values()])
    firsts, groups = equal_rows(to_digits(table))
    return policy.take(firsts)._replace(visits=np.bincount(groups, policy.visits))


def risk_profile(solved: RecurringSolver, visits: Array, seed: int) -> tuple[Profile, int]:
    """Of whole paths, and how many were sampled for it, if any. `visits` is [vertex]."""
    if found := _profile_by_leaves(solved, visits):
        return profile_of(solved.numbers.from_root(LOSS, found.losses), found.probabilities), 0
    from bayesdec_cli.kinds.tree.recurring.forward import ForwardWalk
    from bayesdec_cli.model.measures import TOTAL, Variables
    from bayesdec_cli.policy.paths import Walk, together

    tree = solved.numbers.dynamics.tree
    forward = ForwardWalk(solved, walk := Walk(tree, Variables(frozenset([TOTAL])), ()), seed)
    forward.run()
    ends = together(walk.ends)
    losses = tree.sign * ends.state[TOTAL]
    if forward.sampled:
        losses += solved.mean_loss() - losses @ ends.p
    return profile_of(losses, ends.p, walk.exact), forward.sampled


def _profile_by_leaves(solved: RecurringSolver, visits: Array) -> Profile | None:
    """If the amounts all lie at the ends, and each state has one discount so far."""
    if solved.graph.cycle:
        return None
    vertices = solved.graph.vertices
    chances = {at: solved.chances(at) for at in vertices}
    amounts = {at: own.score for at, own in solved.branches.items()}
    amounts = amounts if solved.attitude.additive else solved.numbers.amounts(LOSS)
    taken = {at: (p[..., 0] > 0) & (visits[vertices[at].span] > 0) for at, p in chances.items()}
    inner = {at: taken[at] & (own.children >= 0) for at, own in vertices.items()}
    if any(np.any(amounts[at][..., 0], where=inner[at]) for at in inner):
        return None
    scale = np.ones(len(visits))
    if any(own.factor is not None for own in solved.branches.values()):
        scale = solved.under_policy().visits()[:, 0]
        np.divide(scale, visits, out=scale, where=visits > 0)
    losses, p = [], []
    for at, own in vertices.items():
        here, factor = scale[own.span], solved.branches[at].factor
        sizeable = visits[own.span] > _TOO_RARE
        for branch, children in enumerate(own.children):
            rows = np.flatnonzero(inner[at][branch] & sizeable)
            onward = here[rows] * (1.0 if factor is None else factor[branch, rows, 0])
            if not np.allclose(onward, scale[children[rows]], _SAME_DISCOUNT, 0):
                return None
        branches, rows = np.nonzero(taken[at] > inner[at])
        losses.append(here[rows] * amounts[at][branches, rows, 0])
        p.append(visits[own.first + rows] * chances[at][branches, rows, 0])
    return Profile(np.concatenate(losses), np.concatenate(p))
