"""Reading `studies`: the trials and surveys whose worth `sensitivity --draws` gives."""

from bayesdec_cli.core.errors import Faults, Limit, ProblemError
from bayesdec_cli.formats.distributions import read_distribution
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.schema import DESCRIPTION, NUMBER, TEXT, Key, KeySet, either, list_of
from bayesdec_cli.formats.yaml_nodes import YamlList, YamlMapping, YamlNode
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.studies import SIZE, Study

SIZES = Limit("sizes listed for a study", 200)
RESULTS = Limit("results that a study observes", 32)

SEARCH = KeySet("search for a size", {"max": Key(NUMBER, "the largest size", required=True)})
STUDY = KeySet(
    "study",
    {
        "n": Key(
            either(NUMBER, list_of(NUMBER), SEARCH.schema),
            "the sizes to price, or {max: N} to search",
            required=True,
        ),
        "cost": Key(NUMBER, "what the study costs, in n; nothing by default"),
        "observe": Key(
            either(TEXT, list_of(TEXT)),
            'the distribution of each result, such as "binomial(n, p)"',
            required=True,
        ),
        "description": DESCRIPTION,
    },
)
_OTHERS = "'experiments' observe the states of a table, and 'sampling' a statistical unknown"


def read_studies(
    node: YamlNode, parameters: Parameters, scope: Scope, faults: Faults
) -> dict[str, Study]:
    """`scope` has the names of the `parameters`."""
    if not parameters.uncertain:
        raise ProblemError(
            "a study learns about parameters, and none has a distribution", node, _OTHERS
        )
    studies = {}
    for name, study in node.as_mapping("studies by name").pairs():
        with faults:
            studies[name.text] = found = _study(study, scope)
            observed = [parameters.declared.get(name) for name in parameters.closure(found.named)]
            if not any(one and one.distribution for one in observed):
                raise ProblemError("the study observes no parameter that has a distribution", study)
    return studies


def _study(node: YamlNode, scope: Scope) -> Study:
    fields, sized = STUDY.read(node), scope.including(SIZE)
    search = isinstance(fields["n"], YamlMapping)
    listed = [SEARCH.read(fields["n"])["max"]] if search else _items(fields["n"], SIZES)
    sizes = tuple(scope.size(size, "a study's size", 1) for size in listed)
    observe = tuple(read_distribution(one, sized) for one in _items(fields["observe"], RESULTS))
    if (search or len(sizes) > 1) and not any(SIZE in one.names for one in observe):
        raise ProblemError(
            f"nothing that the study observes depends on its size, {SIZE}",
            fields["observe"],
            "give the distribution of a total or a mean: binomial(n, p) or normal(mu, sd/sqrt(n))",
        )
    cost = sized.number(fields["cost"]) if "cost" in fields else 0.0
    about = fields["description"].as_scalar("text").text if "description" in fields else None
    return Study(node, sizes, search, cost, observe, about)


def _items(node: YamlNode, limit: Limit) -> list[YamlNode]:
    """A lone item needs no list."""
    items: list[YamlNode] = node.as_list() if isinstance(node, YamlList) else [node]
    if not items:
        raise ProblemError("the list is empty", node)
    limit.check(len(items), node)
    return items
