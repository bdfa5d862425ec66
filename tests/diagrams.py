"""Influence diagrams for tests: random ones, long ones, and their solution by brute force."""

import itertools
import math
import random
from collections import defaultdict

import yaml
from support import sample

UTILITIES = {
    "neutral": (None, lambda x: x, lambda u: u),
    "exponential": (
        {"risk_tolerance": 15},
        lambda x: -math.exp(-x / 15),
        lambda u: -15 * math.log(-u),
    ),
    "root": ("sqrt(x + 100)", lambda x: math.sqrt(x + 100), lambda u: u * u - 100),
}


def random_diagram(seed, size=7, most_states=3):
    """Nodes in the order of time; some outcomes are impossible and some amounts tie."""
    rng = random.Random(seed)
    nodes, states = {}, {}

    def nest(parents, leaf):
        if not parents or rng.random() < 0.08:
            return leaf()
        return {state: nest(parents[1:], leaf) for state in states[parents[0]]}

    def row(count):
        weights = [rng.choice([0, 1, 2, 3, 5, 8]) for _ in range(count)]
        weights[rng.randrange(count)] += 1
        return [weight / sum(weights) for weight in weights]

    for at in range(size):
        name, count = f"n{at}", rng.randint(2, most_states)
        given = rng.sample(list(states), min(at, rng.randint(0, 2)))
        own = [f"{name}{letter}" for letter in "abc"[:count]]
        if rng.random() < 0.4:
            nodes[name] = {"decision": own, "given": given}
        else:
            nodes[name] = {"chance": own, "given": given, "p": nest(given, lambda n=count: row(n))}
        states[name] = own
    for at in range(rng.randint(1, 3)):
        given = rng.sample(list(states), rng.randint(1, 3))
        nodes[f"u{at}"] = {"given": given, "payoff": nest(given, lambda: rng.randint(-20, 20))}
    return nodes


def _cell(node, key, world):
    table = node[key]
    for parent in node["given"]:
        if isinstance(table, dict):
            table = table[world[parent]]
    return table


def worlds(nodes):
    """Each joint state that can occur, with its probability given the decisions, and its total."""
    states = {
        n: node.get("chance") or node["decision"]
        for n, node in nodes.items()
        if "payoff" not in node
    }
    found = []
    for joint in itertools.product(*states.values()):
        world = dict(zip(states, joint, strict=True))
        chances = [(n, node) for n, node in nodes.items() if "chance" in node]
        p = math.prod(
            _cell(node, "p", world)[node["chance"].index(world[n])] for n, node in chances
        )
        if p:
            total = sum(_cell(node, "payoff", world) for node in nodes.values() if "payoff" in node)
            found.append((world, p, total))
    return found


def _split(paths, names):
    parts = defaultdict(list)
    for path in paths:
        parts[tuple(path[0][name] for name in names)].append(path)
    return parts.values()


def recurse(nodes, paths, decisions, utility, told=()):
    """The greatest sum of probability times utility, by recursion over all histories."""
    if not decisions:
        return sum(p * utility(total) for _, p, total in paths)
    first, *later = decisions
    return sum(
        max(recurse(nodes, taken, later, utility) for taken in _split(seen, [first]))
        for seen in _split(paths, [*told, *nodes[first]["given"]])
    )


def search(nodes, paths, decisions, utility):
    """The same under limited recall, by trying every policy."""
    if not decisions:
        return sum(p * utility(total) for _, p, total in paths)
    first, *later = decisions
    ways = [list(_split(seen, [first])) for seen in _split(paths, nodes[first]["given"])]
    return max(
        search(nodes, [*itertools.chain(*way)], later, utility) for way in itertools.product(*ways)
    )


def pigs(months):
    """The sample's pig, sold in the last of `months`."""
    first = yaml.safe_load(sample("pig-breeding").read_text())["diagram"]
    nodes = {"health1": first["health1"]}
    for now in range(1, months):
        nodes[f"test{now}"] = first["test1"] | {"given": [f"health{now}"]}
        nodes[f"month{now}"] = first["month1"] | {"given": [f"test{now}"]}
        nodes[f"vet{now}"] = first["vet1"] | {"given": [f"month{now}"]}
        nodes[f"health{now + 1}"] = first["health2"] | {"given": [f"health{now}", f"month{now}"]}
    return nodes | {"sale": first["sale"] | {"given": [f"health{months}"]}}
