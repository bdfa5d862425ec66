"""The influence diagram: ovals for chance, boxes for decisions, hexagons for amounts.

How far a policy under limited memory is known to be the best.

How closely a diagram's binned total stood for the true one.

A layout in rows for a graph without cycles (Sugiyama, Tagawa and Toda, 1981).

An arc that skips rows gets a place of its own in each, so that it passes through no node.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from bayesdec_cli.kinds.diagram.limited_memory import Recall
from bayesdec_cli.kinds.diagram.model import Diagram, DiagramNode
from bayesdec_cli.kinds.diagram.solve import BinnedTotal, Structure
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREEN, INK, ORANGE, WIDTH, Chart, label
from bayesdec_cli.show.document import Block, Page, Paragraph
from bayesdec_cli.show.words import amount, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# A node, or where the arcs from a parent pass through a row: (parent, row).
Item: TypeAlias = int | tuple[int, int]

_MOST_ABREAST = 5
# The room that a passing arc takes, where a node takes 1.
_PASSING = 0.16
_SWEEPS = 8


class Layout(NamedTuple):
    """Places are (x, row), with x from 0 to `width`. Each arc lists the items along it."""

    places: dict[Item, tuple[float, int]]
    arcs: list[list[Item]]
    width: float
    rows: int


def layout(parents: Mapping[int, Sequence[int]]) -> Layout:
    """`parents` must list each node after its own."""
    level = _levels(parents)
    rows: list[list[Item]] = [[] for _ in range(max(level.values()) + 1)]
    arcs: list[list[Item]] = [
        [parent, *[(parent, row) for row in range(level[parent] + 1, level[node])], node]
        for node, above in parents.items()
        for parent in above
    ]
    for item in dict.fromkeys([*parents, *[item for arc in arcs for item in arc]]):
        rows[level[item] if isinstance(item, int) else item[1]].append(item)
    links = list(dict.fromkeys(link for arc in arcs for link in pairwise(arc)))
    up, down = defaultdict(list), defaultdict(list)
    for upper, lower in links:
        up[lower].append(upper)
        down[upper].append(lower)
    width = max(3.0, *[sum(map(_room, row)) for row in rows])
    x: dict[Item, float] = {}
    for row in rows:
        x |= _packed(dict.fromkeys(row, width / 2), width)
    tried = []
    for sweep in range(_SWEEPS):
        neighbours = down if sweep % 2 else up
        for row in rows[:: -1 if sweep % 2 else 1]:
            near = {item: neighbours[item] or [item] for item in sorted(row, key=x.__getitem__)}
            x |= _packed({i: sum(x[n] for n in ns) / len(ns) for i, ns in near.items()}, width)
        tried.append(dict(x))
    row_of = {item: at for at, row in enumerate(rows) for item in row}
    x = min(reversed(tried), key=lambda x: _crossings(links, row_of, x))
    return Layout({item: (x[item], row) for item, row in row_of.items()}, arcs, width, len(rows))


def _levels(parents: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """Each node just below its parents; one that has none, just above its first child."""
    level: dict[int, int] = {}
    crowd: Counter[int] = Counter()

    def place(node: int, row: int) -> None:
        while crowd[row] >= _MOST_ABREAST:
            row += 1
        level[node] = row
        crowd[row] += 1

    for node, above in parents.items():
        if above:
            row = max(level.get(parent, 0) for parent in above) + 1
            for parent in [parent for parent in above if parent not in level]:
                place(parent, row - 1)
            place(node, max(level[parent] for parent in above) + 1)
    for node in [node for node in parents if node not in level]:
        place(node, 0)
    return level


def _room(item: Item) -> float:
    return 1.0 if isinstance(item, int) else _PASSING


def _packed(wishes: Mapping[Item, float], width: float) -> dict[Item, float]:
    """Each item as near to its wish as the others allow, by pooling those that collide."""
    starts: dict[Item, float] = {}
    blocks: list[list[float]] = []
    used = 0.0
    for item in sorted(wishes, key=wishes.__getitem__):
        starts[item] = used + _room(item) / 2
        used += _room(item)
        block = [wishes[item] - starts[item]]
        while blocks and sum(blocks[-1]) / len(blocks[-1]) > sum(block) / len(block):
            block += blocks.pop()
        blocks.append(block)
    shifts = [min(max(sum(b) / len(b), 0), width - used) for b in blocks for _ in b]
    return {item: starts[item] + shift for item, shift in zip(starts, shifts, strict=True)}


def _crossings(
    links: Sequence[tuple[Item, Item]], row_of: Mapping[Item, int], x: Mapping[Item, float]
) -> int:
    bands = defaultdict(list)
    for upper, lower in links:
        bands[row_of[upper]].append((x[upper], x[lower]))
    return sum(a < c and b > d for band in bands.values() for a, b in band for c, d in band)


_MOST_NODES = 60
_ROW_INCHES = 0.85
# Half the size of a node, in slots across and in rows down.
_HALF_WIDTH, _HALF_HEIGHT = 0.44, 0.27
_COLOURS = {"chance": BLUE, "decision": ORANGE, "value": GREEN}


def diagram_charts(part: Structure, result: Result) -> list[Chart]:
    diagram = part.diagram
    shown = diagram.order[:_MOST_NODES]
    placed = layout({at: diagram.nodes[at].parents for at in shown})
    title = "The influence diagram; a dashed arrow is something that a decision sees"
    if len(shown) < len(diagram.nodes):
        title += f" (the first {len(shown)} of its {len(diagram.nodes):,} nodes)"
    height = 0.6 + _ROW_INCHES * placed.rows
    return [Chart("diagram", title, lambda axes: _draw(axes, diagram, placed), height)]


def _draw(axes: "Axes", diagram: Diagram, placed: Layout) -> None:
    slots = max(placed.width, 4.5)
    across = [x for x, _ in placed.places.values()]
    middle = (min(across) + max(across)) / 2 if slots > placed.width + 0.5 else placed.width / 2
    axes.set(xlim=(middle - slots / 2, middle + slots / 2), ylim=(placed.rows - 0.5, -0.5))
    axes.set_axis_off()
    inches = 2 * _HALF_WIDTH * (WIDTH - 0.2) / slots
    for item, (x, row) in placed.places.items():
        if isinstance(item, int):
            _node(axes, diagram.nodes[item], x, row, inches)
    for arc in placed.arcs:
        assert isinstance(arc[-1], int)
        seen = diagram.nodes[arc[-1]].kind == "decision"
        _arrow(axes, [placed.places[item] for item in arc], seen)


def _node(axes: "Axes", node: DiagramNode, x: float, y: float, inches: float) -> None:
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Ellipse, Polygon

    w, h = _HALF_WIDTH, _HALF_HEIGHT
    tip = 0.12 if node.kind == "value" else 0.0
    corners = [(-w, 0), (tip - w, h), (w - tip, h), (w, 0), (w - tip, -h), (tip - w, -h)]
    shape = (
        Ellipse((x, y), 2 * w, 2 * h)
        if node.kind == "chance"
        else Polygon([(x + dx, y + dy) for dx, dy in corners])
    )
    shape.set(facecolor=to_rgba(_COLOURS[node.kind], 0.14), edgecolor=_COLOURS[node.kind])
    axes.add_patch(shape)
    size = 9 if len(node.name) < 11 * inches else 7.5
    text = label(node.name, max(int(100 * inches / size), 4), 2)
    axes.text(x, y, text, ha="center", va="center", size=size)


def _arrow(axes: "Axes", places: list[tuple[float, int]], dashed: bool) -> None:
    """Straight down past each row, and sideways only in the gaps between them."""
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    vertices = []
    for at, ((x, row), (next_x, next_row)) in enumerate(pairwise(places)):
        # Arcs leave and arrive a little to the side that they come from, so as not to merge.
        lean = 0.2 * (next_x - x) / (0.7 + abs(next_x - x))
        vertices.append((x + lean * (at == 0), row + _HALF_HEIGHT))
        vertices.append((next_x - lean * (at == len(places) - 2), next_row - _HALF_HEIGHT))
    path = Path(vertices)
    axes.plot(*zip(*vertices, strict=True), color=INK, lw=0.9, ls=(0, (4, 2)) if dashed else "-")
    head = FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=11, color=INK, lw=0)
    axes.add_patch(head)


DIAGRAM_PAGE = Page(Structure, charts=diagram_charts)


def recall_blocks(part: Recall, result: Result) -> Iterator[Block]:
    text = "Recall is limited: each decision sees only its own 'given'. "
    if part.optimum == "global":
        yield Paragraph(text + "No other such policy is better.")
        return
    text += (
        "Policies are too many to search, so this one is a local optimum: "
        "no change to a single decision improves it. "
    )
    if part.bound is None:
        yield Paragraph(text + "A bound on the best is too large to solve.")
    else:
        bound = amount(part.bound, result.problem)
        yield Paragraph(f"{text}None can do better than {bound}, the value with more known.")


RECALL_PAGE = Page(Recall, blocks=recall_blocks)


def binning_blocks(part: BinnedTotal, result: Result) -> Iterator[Block]:
    yield Paragraph(
        f"The total so far is rounded to {part.binning.points} values at each step, "
        f"which leaves an error of up to about {number(part.binning.error, 2)} in the value."
    )


BINNING_PAGE = Page(BinnedTotal, blocks=binning_blocks)
