"""The pages of an influence diagram: its picture, and how far its answer is exact."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from bayesdec_cli.kinds.diagram.limited_memory import Recall
from bayesdec_cli.kinds.diagram.model import DiagramNode
from bayesdec_cli.kinds.diagram.solve import BinnedTotal, Structure
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREEN, INK, ORANGE, WIDTH, Chart, Plot, label
from bayesdec_cli.show.document import Block, Page, Paragraph
from bayesdec_cli.show.layered_graph import GraphLayout, layered
from bayesdec_cli.show.pages import solution
from bayesdec_cli.show.pages.breakdown import BreakdownPage
from bayesdec_cli.show.pages.working import OperationsPage
from bayesdec_cli.show.words import amount, number

_MOST_NODES = 60
_ROW_INCHES = 0.85
# Half the size of a node, in slots across and in rows down.
_HALF_WIDTH, _HALF_HEIGHT = 0.44, 0.27
_COLOURS = {"chance": BLUE, "decision": ORANGE, "value": GREEN}


class StructurePage(Page[Structure, Result]):
    """Ovals for chance, boxes for decisions, and hexagons for amounts."""

    shows = Structure

    def charts(self) -> Iterator[Chart]:
        diagram = self.part.diagram
        shown = diagram.order[:_MOST_NODES]
        layout = layered({at: diagram.nodes[at].parents for at in shown})
        title = "The influence diagram; a dashed arrow is something that a decision sees"
        if len(shown) < len(diagram.nodes):
            title += f" (the first {len(shown)} of its {len(diagram.nodes):,} nodes)"
        yield Chart("diagram", title, partial(self._draw, layout), 0.6 + _ROW_INCHES * layout.rows)

    def _draw(self, layout: GraphLayout, plot: Plot) -> None:
        nodes, slots = self.part.diagram.nodes, max(layout.width, 4.5)
        across = [x for x, _ in layout.places.values()]
        middle = (min(across) + max(across)) / 2 if slots > layout.width + 0.5 else layout.width / 2
        plot.axes.set(xlim=(middle - slots / 2, middle + slots / 2), ylim=(layout.rows - 0.5, -0.5))
        plot.axes.set_axis_off()
        inches = 2 * _HALF_WIDTH * (WIDTH - 0.2) / slots
        for item, (x, row) in layout.places.items():
            if isinstance(item, int):
                _node(plot, nodes[item], x, row, inches)
        for arc in layout.arcs:
            assert isinstance(arc[-1], int)
            _arrow(plot, [layout.places[item] for item in arc], nodes[arc[-1]].kind == "decision")


def _node(plot: Plot, node: DiagramNode, x: float, y: float, inches: float) -> None:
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
    plot.axes.add_patch(shape)
    size = 9 if len(node.name) < 11 * inches else 7.5
    text = label(node.name, max(int(100 * inches / size), 4), 2)
    plot.axes.text(x, y, text, ha="center", va="center", size=size)


def _arrow(plot: Plot, places: list[tuple[float, int]], dashed: bool) -> None:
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
    plot.axes.plot(
        *zip(*vertices, strict=True), color=INK, lw=0.9, ls=(0, (4, 2)) if dashed else "-"
    )
    head = FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=11, color=INK, lw=0)
    plot.axes.add_patch(head)


class RecallPage(Page[Recall, Result]):
    """How far a policy under limited memory is known to be the best."""

    shows = Recall

    def blocks(self) -> Iterator[Block]:
        text = "Recall is limited: each decision sees only its own 'given'. "
        if self.part.optimum == "global":
            yield Paragraph(text + "No other such policy is better.")
            return
        text += (
            "Policies are too many to search, so this one is a local optimum: "
            "no change to a single decision improves it. "
        )
        if self.part.bound is None:
            yield Paragraph(text + "A bound on the best is too large to solve.")
        else:
            bound = amount(self.part.bound, self.problem)
            yield Paragraph(f"{text}None can do better than {bound}, the value with more known.")


class BinningPage(Page[BinnedTotal, Result]):
    """How closely a binned total stood for the true one."""

    shows = BinnedTotal

    def error(self) -> float:
        return self.part.binning.error

    def blocks(self) -> Iterator[Block]:
        binning = self.part.binning
        yield Paragraph(
            f"The total so far is rounded to {binning.points} values at each step, "
            f"which leaves an error of up to about {number(binning.error, 2)} in the value."
        )


PAGES = (*solution.PAGES, BreakdownPage, StructurePage, RecallPage, BinningPage, OperationsPage)
