"""The start of a diagram as a tree, in the order in which things become known."""

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import first_best, pick
from bayesdec_cli.decide.diagram.factors import Factor
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.solution import OUTLINE_BRANCHES, Branch
from bayesdec_cli.model.arrays import Array


def timeline(network: Network) -> list[int]:
    """Each decision after what it sees, up to the last."""
    nodes, stages = network.problem.nodes, network.stages
    return sorted(
        (v for v in stages if v not in network.known),
        key=lambda v: (stages[v], nodes[v].kind != "decision", network.ranks[v]),
    )


def _whole_timeline(network: Network) -> list[int]:
    """And then the chance nodes that amounts depend on but no one sees, if all fit."""
    unseen = {v for factor in network.losses for v in factor.scope} - network.stages.keys()
    listed = [v for v in unseen if not network.problem.nodes[v].distributed]
    whole = [*timeline(network), *sorted(listed, key=network.ranks.__getitem__)]
    return whole if network.cells(whole) <= OUTLINE_BRANCHES else timeline(network)


def outlined(network: Network) -> list[int]:
    """As many of the first variables as an outline has room for."""
    found: list[int] = []
    for variable in () if network.problem.limited else _whole_timeline(network):
        crowded = network.cells([*found, variable]) > OUTLINE_BRANCHES or len(found) > 16
        if crowded or network.problem.nodes[variable].distributed:
            break
        found.append(variable)
    return found


def conditionals(weights: Array) -> list[Array]:
    """For each variable in turn, its probabilities given those before; a decision's are even."""
    found = []
    while weights.ndim:
        total = weights.sum(axis=-1, keepdims=True)
        found.append(weights / np.where(total > 0, total, 1))
        weights = total[..., 0]
    return found[::-1]


def outline_of(network: Network, attitude: Attitude, weights: Factor, scores: Factor) -> Branch:
    """The tree over the scope of the two tables, folded back."""
    variables, nodes = scores.scope, network.problem.nodes
    chances = conditionals(weights.array[..., 0])
    levels, sizes, choices = [scores.array], scores.extras[0], {}
    for depth, variable in reversed(list(enumerate(variables))):
        below, sizes = np.moveaxis(levels[0], depth, 0), np.moveaxis(sizes, depth, 0)
        if nodes[variable].kind == "decision":
            choices[depth] = choice = first_best(below, sizes)
            score, sizes = pick(choice, below), pick(choice, sizes)
        else:
            p = np.moveaxis(chances[depth], depth, 0)[..., None]
            score, sizes = attitude.mean(p, below), (p * sizes).sum(axis=0)
        levels.insert(0, score)
    values = [network.problem.sign * attitude.certain(level)[..., 0] + 0.0 for level in levels]
    order = _whole_timeline(network)

    def branch(path: tuple[int, ...], label: str, p: float | None, chosen: bool) -> Branch:
        depth, value = len(path), float(values[len(path)][path])
        if depth == len(order):
            return Branch(label, "end", None, value, p, chosen)
        node = nodes[order[depth]]
        decides = node.kind == "decision"
        here = Branch(label, "decision" if decides else "chance", node.name, value, p, chosen)
        if depth == len(variables):
            return here._replace(more=network.sizes[order[depth]])
        children = [
            branch((*path, at), state, None, at == choices[depth][path].item())
            if decides
            else branch((*path, at), state, float(chances[depth][path][at]), False)
            for at, state in enumerate(node.states or ())
            if chances[depth][path][at] > 0
        ]
        # A chance node that is sure, or that changes nothing at the end, is no fork.
        idle = all(
            child.kind == "end" and np.isclose(child.value, value, 1e-12, 0) for child in children
        )
        if not decides and (len(children) == 1 or idle):
            return children[0]._replace(label=label, probability=p, chosen=chosen)
        return here._replace(children=children)

    return branch((), "", None, False)
