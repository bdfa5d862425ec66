"""The reader of comparisons: `models`, each with a prior and a likelihood for the same `data`."""

import numpy as np

from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.data import observations, read_counts, read_data
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.header import HEADER_KEYS, ReadContext, read_header
from bayesdec_cli.formats.schema import NUMBER, TEXT, Fields, Key, KeySet, either, map_of
from bayesdec_cli.formats.statistical import DECISION_KEYS, read_decision
from bayesdec_cli.formats.tables.columns import DataTable
from bayesdec_cli.formats.yaml_nodes import YamlMapping, YamlNode, declare, implied
from bayesdec_cli.inference.parametric.model import ProbabilityModel, StatedSample
from bayesdec_cli.inference.parametric.observations import BY_PARTS
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.kinds.comparison.model import MODELS, Comparison, indicator
from bayesdec_cli.kinds.parametric.reader import (
    LIKELIHOOD,
    NEXT_HINT,
    PRIOR,
    SAMPLE_BLOCK,
    columns_for,
    is_by_parts,
    predicts,
    read_likelihood,
    read_prior,
    unknown_names,
    with_new_row,
)
from bayesdec_cli.model.data import DataColumn, DataRows, SampleSummary

MODEL = KeySet(
    "model",
    {
        "prior": PRIOR,
        "likelihood": LIKELIHOOD._replace(required=True),
        "p": Key(NUMBER, "its probability before the data; by default all are equal"),
    },
    short="likelihood",
)
PROBLEM = KeySet(
    "comparison problem",
    HEADER_KEYS
    | {
        "data": SAMPLE_BLOCK.keys["data"],
        "predict": Key(map_of(NUMBER), "the columns of the observation that next stands for"),
        "models": Key(map_of(either(TEXT, MODEL.schema)), "the models, by name", required=True),
    }
    | DECISION_KEYS,
)


def read(root: YamlMapping, context: ReadContext) -> Comparison:
    fields = PROBLEM.read(root, context.faults)
    common, scope = read_header(root, fields, context)
    block = fields["models"].as_mapping("each model's prior and likelihood, by name")
    names = declare("model", block.keys, block)
    if len(names) < 2:
        hint = "for one model, write 'prior' and 'likelihood' at the top, without 'models'"
        raise ProblemError("a comparison needs at least two models", block, hint)
    MODELS.check(len(names), block)
    faults = Faults()
    written = {}
    for name, node in zip(names, block.values, strict=True):
        with faults:
            written[name] = MODEL.read(node, faults)
    faults.check()
    models, stated = {}, {name: own.get("p") for name, own in written.items()}
    counted = any(is_by_parts(own["likelihood"]) for own in written.values())
    data = None if counted else read_data(fields.get("data"), scope, context)
    for name, key in zip(names, block.keys, strict=True):
        with faults:
            models[name] = _model(written[name], key, scope, data)
    faults.check()
    with faults:
        chances = _chances(stated, block, scope)
    with faults:
        _check_alike(models)
        models, left_out = _with_data(models, data, fields, scope, context, root)
    faults.check()
    first, *others = models.values()
    unknowns = [name for name in first.unknowns if all(name in m.unknowns for m in others)]
    if predicts(first.samples[0]):
        unknowns.append(NEXT)
    unknowns += map(indicator, names)
    hint = "only an unknown that every model has is averaged over them"
    hints = NEXT_HINT | {name: hint for model in models.values() for name in model.unknowns}
    decision = read_decision(fields, common, scope, unknowns, context.faults, hints=hints)
    return Comparison(**decision, models=models, chances=chances, left_out=left_out)


def _model(fields: Fields, key: YamlNode, scope: Scope, data: object) -> ProbabilityModel:
    node = fields.get("prior")
    # A model that states everything has no unknowns.
    empty = node is None or (isinstance(node, YamlMapping) and not node.keys)
    unknowns = [] if empty else unknown_names(fields["prior"])
    faults = Faults()
    for name in unknowns:
        if name in scope.names:
            faults.add(f"'{name}' names both a parameter and an unknown", node, "rename one")
    with faults:
        prior = {} if empty else read_prior(fields["prior"], scope)
    with faults:
        inner = scope.including(*unknowns)
        inner = inner.including(*columns_for(data, inner))
        likelihood, aggregate = read_likelihood(fields["likelihood"], inner)
    faults.check()
    return ProbabilityModel(prior, (StatedSample("data", likelihood, None, aggregate),), key)


def _chances(
    stated: dict[str, YamlNode | None], block: YamlMapping, scope: Scope
) -> ProbabilityRow | None:
    lacking = [name for name, node in stated.items() if node is None]
    if len(lacking) == len(stated):
        return None
    if len(lacking) > 1:
        hint = "give 'p' to every model, to all but one, or to none"
        raise ProblemError(f"{listing(lacking)} lack 'p'", block, hint)
    cells = [node or implied("rest", block) for node in stated.values()]
    return scope.probabilities("the models' p", list(stated), cells, block)


def _check_alike(models: dict[str, ProbabilityModel]) -> None:
    """Likelihoods can be compared only if they measure the same outcome in the same way."""

    def nature(sample: StatedSample) -> str:
        if sample.likelihood.family.name in BY_PARTS:
            return f"the counts of {listing(sorted(sample.likelihood.parts), most=1000)}"
        what = "the outcome of the whole sample" if sample.aggregate else "each observation"
        return f"{what} by {'probabilities' if sample.likelihood.discrete else 'a density'}"

    (name, first), *others = ((name, model.samples[0]) for name, model in models.items())
    for other, sample in others:
        if nature(sample) != nature(first):
            raise ProblemError(
                f"{other} describes {nature(sample)}, and {name} {nature(first)}",
                sample.likelihood.place,
                "the models must describe the same outcome in the same way",
            )


def _with_data(
    models: dict[str, ProbabilityModel],
    data: DataTable | SampleSummary | None,
    fields: Fields,
    scope: Scope,
    context: ReadContext,
    root: YamlNode,
) -> tuple[dict[str, ProbabilityModel], np.ndarray]:
    node, samples = fields.get("data"), [model.samples[0] for model in models.values()]
    families = {sample.likelihood.family.name for sample in samples}
    left_out = np.zeros(0, dtype=int)
    found: list[DataColumn | DataRows | SampleSummary | None]
    if families.intersection(BY_PARTS):
        if len(families) > 1:
            raise ProblemError("write every model as categorical, or as multinomial", root)
        found = [read_counts(sample.likelihood, node, scope, context) for sample in samples]
    elif isinstance(data, DataTable):
        # Every model must explain the same rows, so each has the columns that any names.
        named = set().union(
            *(m.samples[0].likelihood.names - {*m.unknowns} for m in models.values())
        )
        seen = observations(data, node, [n for n in columns_for(data, scope) if n in named])
        found, left_out = [seen if len(data.rows) else None] * len(samples), data.left_out
    else:
        if data and "sd" in data.figures and families != {"normal"}:
            hint = "give the observations themselves"
            raise ProblemError("only normal models can use 'sd'", data.places["sd"], hint)
        found = [data] * len(samples)
    if found[0] is None:
        hint = "give 'data' as a list or as {file: NAME.csv}, or use --data"
        raise ProblemError("there are no data to compare the models on", node or root, hint)
    samples = [
        with_new_row(sample._replace(data=own), fields.get("predict"), scope)
        for sample, own in zip(samples, found, strict=True)
    ]
    pairs = zip(models.items(), samples, strict=True)
    return {name: model._replace(samples=(own,)) for (name, model), own in pairs}, left_out
