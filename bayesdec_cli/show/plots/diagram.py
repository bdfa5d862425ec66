"""The influence diagram: ovals for chance, boxes for decisions, hexagons for amounts."""

from itertools import pairwise
from typing import TYPE_CHECKING

from bayesdec_cli.decide.diagram.solve import Structure
from bayesdec_cli.decide.result import Result
from bayesdec_cli.model.diagram import Diagram, Node
from bayesdec_cli.show.chart import BLUE, GREEN, INK, ORANGE, WIDTH, Chart, label
from bayesdec_cli.show.plots.layers import Layout, layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NODES = 60
_ROW_INCHES = 0.85
# Half the size of a node, in slots across and in rows down.
_HALF_WIDTH, _HALF_HEIGHT = 0.44, 0.27
_COLOURS = {"chance": BLUE, "decision": ORANGE, "value": GREEN}


def charts(part: Structure, result: Result) -> list[Chart]:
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


def _node(axes: "Axes", node: Node, x: float, y: float, inches: float) -> None:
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
