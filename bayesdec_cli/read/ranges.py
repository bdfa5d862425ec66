"""`--vary NAME` and `--vary NAME=LOW:HIGH`."""

from collections.abc import Sequence

from bayesdec_cli.model.errors import ProblemError, Source
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import Span, declared_spans, table_spans
from bayesdec_cli.read.nodes import from_python
from bayesdec_cli.read.scope import Scope


def read_ranges(problem: Problem, vary: Sequence[str]) -> list[Span]:
    """The span that each text asks for; without ends, the parameter's own `range`."""
    texts = [vary] if isinstance(vary, str) else vary
    if len(texts) > 2:
        hint = "'robust' moves all ranges at once"
        raise ProblemError(f"--vary takes one or two parameters, not {len(texts)}", hint=hint)
    spans = [_span(problem, text) for text in texts]
    if len(spans) == 2 and spans[0].name == spans[1].name:
        raise ProblemError(f"--vary names '{spans[0].name}' twice")
    return spans


def _span(problem: Problem, text: str) -> Span:
    parameters = problem.parameters
    known = table_spans(problem) | declared_spans(problem)
    names = Names("parameter", dict.fromkeys([*parameters.declared, *known]))
    written, sign, ends = (text, "", "") if text in names else text.rpartition("=")
    name = names.spelling((written if sign else text).strip())
    if not sign:
        if name not in known:
            hint = f"give it 'range: [low, high]', or write --vary {name}=LOW:HIGH"
            raise ProblemError(f"'{name}' has no range", parameters.declared[name].place, hint)
        return known[name]
    pieces = [piece.strip() for piece in ends.split(":")]
    if len(pieces) != 2 or not all(pieces):
        raise ProblemError(f"expected --vary {name}=LOW:HIGH, found '{text}'")
    scope, values = Scope(parameters.names, problem.lookups), parameters.resolve()
    low, high = (
        float(evaluate(scope.number(from_python(piece, Source(f"--vary {name}"))), values))
        for piece in pieces
    )
    if low > high:
        raise ProblemError(f"--vary {text}: a range goes from low to high")
    return Span(name, low, high)
