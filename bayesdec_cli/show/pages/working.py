"""`solve --explain` for a table."""

from collections.abc import Iterator, Mapping

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.table.working import Working
from bayesdec_cli.show.document import Block, Cell, Heading, Paragraph, Table
from bayesdec_cli.show.words import measure, number


def _grid(
    corner: str, rows: Mapping[str, Mapping[str, float]], *extra: tuple[str, Mapping[str, Cell]]
) -> Table:
    columns = list(next(iter(rows.values())))
    return Table(
        [corner, *columns, *[name for name, _ in extra]],
        [[name, *row.values(), *[cells[name] for _, cells in extra]] for name, row in rows.items()],
    )


def blocks(part: Working, result: Result) -> Iterator[Block]:
    working, problem = part.working, result.problem
    worth = measure(problem)
    best = min if problem.sign > 0 else max
    yield Heading("Working: acting now")
    yield _grid("", {"P(state)": working.prior})
    table = _grid("action", working.amounts, (worth, working.actions))
    values = list(working.actions.values())
    yield table._replace(marked=[values.index(best(values))])
    for name, update in working.experiments.items():
        yield Heading(f"Working: {name}. Likelihood, P(result | state)")
        yield _grid("result", update.likelihood)
        yield Heading("Joint, P(state) × P(result | state); each row adds up to the marginal")
        yield _grid("result", update.joint, ("marginal", update.marginal))
        yield Heading("Posterior, P(state | result) = joint / marginal")
        yield _grid("result", update.posterior)
        yield Heading(f"Posterior {worth} of each action, costs included")
        chosen = {seen: best(row, key=row.__getitem__) for seen, row in update.actions.items()}
        yield _grid("result", update.actions, ("best", chosen))
        if problem.utility is None:
            terms = [(update.marginal[seen], update.actions[seen][a]) for seen, a in chosen.items()]
            written = " + ".join(
                f"{number(p, 4)} × {number(v) if v >= 0 else f'({number(v)})'}" for p, v in terms
            )
            total = number(sum(p * value for p, value in terms))
            yield Paragraph(f"Running {name} once, then acting: {written} = {total}.")
