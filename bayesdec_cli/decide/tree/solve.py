"""Solving a tree."""

from itertools import islice

from bayesdec_cli.decide.choice import Chooser, tied_best
from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.result import Part
from bayesdec_cli.decide.solution import Solution, assemble
from bayesdec_cli.decide.tree.fold import policy_mesh
from bayesdec_cli.decide.tree.folded import Folding, accuracy_of
from bayesdec_cli.decide.tree.information import evpi_of
from bayesdec_cli.decide.tree.outline import outline_of
from bayesdec_cli.decide.tree.policy import Walk
from bayesdec_cli.decide.tree.profile import risk_profile
from bayesdec_cli.decide.tree.solved import Solved
from bayesdec_cli.model.tree import Tree


def solve(problem: Tree, request: Request) -> Solution:
    given, follow = request.given, request.follow
    parts: list[Part] = []
    mesh = None if follow is None else policy_mesh(problem, given)
    if problem.draws and follow is None:
        parts.append(accuracy := accuracy_of(problem, given))
        mesh = accuracy.mesh
    solved = Solved(Folding(problem, given, Chooser(follow), None if follow is None else {}, mesh))
    folding = solved.folding
    remarks = list(folding.position.remarks)
    if folding.position.known:
        remarks.append("What is given further on in the tree is taken as known from the start.")
    steps = Walk(solved).steps(whole=request.rows is None)
    listed = list(islice(steps, None if request.rows is None else request.rows + 1))
    if any(step.vague for step in listed):
        remarks.append(
            "A choice turns on several continuous values together, which ranges can only enclose; "
            "--given answers for any values."
        )
    information = None
    if follow is None:
        information, notes = evpi_of(solved, request.evpi)
        remarks += notes
    full = follow is None or not request.brief
    if full:
        parts[:0] = _parts(solved, request)
    options, best = _options(solved)
    return assemble(
        problem,
        request,
        solved.attitude,
        loss=folding.losses(solved.score).item(),
        options=options,
        best=best,
        steps=listed,
        profile=risk_profile(solved) if full else None,
        outline=outline_of(solved) if full else None,
        evpi_of=information,
        criterion=problem.criterion,
        remarks=remarks,
        parts=parts,
        grids=solved.bound.grids.values(),
    )


def _options(solved: Solved) -> tuple[dict[str, float], list[str]]:
    """The loss of each first choice, and the best of them."""
    folding = solved.folding
    if not folding.chooses:
        return {}, []
    labels, valued = folding.options, solved.layers[folding.index]
    scores = folding.on_options(valued.scores, valued.score)
    tied = tied_best(scores, folding.on_options(valued.sizes, valued.size)).ravel()
    chosen = labels[folding.open.index(solved.choice(folding.top).item())]
    ties = [label for label, tie in zip(labels, tied, strict=True) if tie and label != chosen]
    return dict(zip(labels, folding.losses(scores).ravel().tolist(), strict=True)), [chosen, *ties]


def _parts(solved: Solved, request: Request) -> list[Part]:
    parts: list[Part | None] = []
    if solved.tree.willingness_to_pay is not None and request.follow is None:
        from bayesdec_cli.decide.tree.strategies import frontier

        parts.append(frontier(solved, request.rows))
    if any(layer.kind == "markov" for layer in solved.graph.layers):
        from bayesdec_cli.decide.tree.cohorts import cohorts_of

        parts.append(cohorts_of(solved, request.rows))
    return [part for part in parts if part]
