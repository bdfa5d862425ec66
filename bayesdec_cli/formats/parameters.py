"""The `parameters` block, and what the command line says of parameters: `--set` and `--vary`."""

from collections.abc import Mapping, Sequence

from bayesdec_cli.core.errors import Faults, ProblemError, Source
from bayesdec_cli.core.expression import Number, evaluate
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope, require_name
from bayesdec_cli.formats.schema import (
    DESCRIPTION,
    NUMBER,
    TEXT,
    Key,
    KeySet,
    either,
    list_of,
    row_of,
)
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlMapping,
    YamlNode,
    declare,
    from_python,
    is_word,
)
from bayesdec_cli.model.parameters import Parameter, Parameters
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import Span, sweep_spans
from bayesdec_cli.policy.model import Model

MULTI_NORMAL_KEYS = {
    "mean": Key(row_of(NUMBER), "of each part of a multi_normal"),
    "covariance": Key(
        either(row_of(row_of(NUMBER)), TEXT), "the whole matrix, its lower triangle, or a file"
    ),
}
MULTI_NORMAL = KeySet(
    "multi_normal",
    {"distribution": Key(TEXT, "multi_normal"), **MULTI_NORMAL_KEYS, "description": DESCRIPTION},
)
PARAMETER = KeySet(
    "parameter",
    {
        "value": Key(NUMBER, "the base case; by default the mean of the distribution"),
        "range": Key(list_of(NUMBER), "[low, high], for sensitivity and robust"),
        "distribution": Key(TEXT, "the doubt about it, which solve averages over"),
        **MULTI_NORMAL_KEYS,
        "description": DESCRIPTION,
    },
)


def parameter_names(node: YamlNode | None) -> list[str]:
    """The names that the block declares, a Dirichlet's or a multi_normal's by their parts."""
    if node is None or not node.as_mapping("parameters by name").keys:
        return []
    block = node.as_mapping()
    declare("parameter", block.keys, node)
    return [name for key, value in block.pairs() for name in _parts(key, value) or [key.text]]


def is_multi_normal(node: YamlNode) -> bool:
    written = node.get("distribution") if isinstance(node, YamlMapping) else None
    return is_word(written, "multi_normal", "multivariate_normal")


def _parts(key: Scalar, node: YamlNode) -> list[str]:
    if is_multi_normal(node):
        from bayesdec_cli.formats.correlation import multi_normal_parts

        return multi_normal_parts(key, node.as_mapping())
    written = node.get("distribution") if isinstance(node, YamlMapping) else None
    if written is None:
        return []
    from bayesdec_cli.formats.distributions import part_names

    return [f"{key.text}.{part}" for part in part_names(written)]


def read_parameters(node: YamlNode | None, scope: Scope) -> Parameters:
    declared: dict[str, Parameter] = {}
    faults = Faults()
    for key, value in node.as_mapping().pairs() if node else ():
        with faults:
            require_name(key, "a parameter", ("rest", "and", "or", "not"))
            declared |= _parameter(key, value, scope)
    faults.check()
    return Parameters(declared)


def _parameter(key: Scalar, node: YamlNode, scope: Scope) -> dict[str, Parameter]:
    if not isinstance(node, YamlMapping):
        return {key.text: Parameter(scope.number(node), key)}
    fields = PARAMETER.read(node)
    value = scope.number(fields["value"]) if "value" in fields else None
    about = fields["description"].as_scalar("text").text if "description" in fields else None
    ends = formula = None
    if is_multi_normal(node):
        from bayesdec_cli.formats.correlation import read_multi_normal

        if extra := fields.get("value") or fields.get("range"):
            hint = "its base case is its 'mean', and --vary sweeps a part"
            raise ProblemError("a multi_normal takes neither 'value' nor 'range'", extra, hint)
        return read_multi_normal(key, node, scope).parameters(key, about)
    for extra_key in MULTI_NORMAL_KEYS.keys() & fields.keys():
        hint = 'for one number, write distribution: "normal(mean=10, sd=2)"'
        message = f"'{extra_key}' goes with distribution: multi_normal"
        raise ProblemError(message, fields[extra_key], hint)
    if "range" in fields:
        numbers = scope.numbers(fields["range"].as_list("[low, high]"))
        if len(numbers) != 2:
            raise ProblemError("a range has two ends: [low, high]", fields["range"])
        ends = low, high = numbers[0], numbers[1]
        if isinstance(low, float) and isinstance(high, float) and low > high:
            raise ProblemError("a range goes from low to high", fields["range"])
    if "distribution" in fields:
        from bayesdec_cli.formats.distributions import read_distribution

        formula = read_distribution(fields["distribution"], scope, zero_counts=True)
    elif value is None:
        raise ProblemError(f"parameter '{key.text}' needs a 'value' or a 'distribution'", key)
    if not (parts := _parts(key, node)):
        return {key.text: Parameter(value, key, ends, formula, None, about)}
    if ends or value is not None:
        raise ProblemError("a Dirichlet parameter takes neither 'value' nor 'range'", key)
    return {name: Parameter(None, key, None, formula, at, about) for at, name in enumerate(parts)}


def read_settings(problem: Problem, settings: Mapping[str, object]) -> Parameters:
    """The problem's parameters after `--set NAME=VALUE`, where a value may be an expression."""
    parameters = problem.parameters
    scope = Scope(parameters.names, problem.lookups)
    numbers: dict[str, Number] = {}
    faults = Faults()
    for name, value in settings.items():
        node = from_python(value, Source(f"--set {name}"))
        with faults:
            numbers[parameters.names.spelling(name, node)] = scope.number(node)
    faults.check()
    changed = parameters.set(numbers)
    for copula in changed.copulas:
        if copula.needs:
            copula.matrix(changed.resolve())
    return changed


def read_ranges(model: Model[Problem], vary: Sequence[str]) -> list[Span]:
    """The span that each text asks for; without ends, the parameter's range or central 95%."""
    texts = [vary] if isinstance(vary, str) else vary
    if len(texts) > 2:
        hint = "'robust' moves all ranges at once"
        raise ProblemError(f"--vary takes one or two parameters, not {len(texts)}", hint=hint)
    spans = [_span(model, text) for text in texts]
    if len(spans) == 2 and spans[0].name == spans[1].name:
        raise ProblemError(f"--vary names '{spans[0].name}' twice")
    return spans


def _span(model: Model[Problem], text: str) -> Span:
    problem, parameters = model.problem, model.problem.parameters
    known = (model.states.spans() if model.states else {}) | sweep_spans(problem)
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
