"""From a file or a mapping to a valid problem, of whichever kind it holds.

A key of the top level marks the kind, and that kind's reader does the rest. The problem is then
bound at its base case, which checks every number. The JSON Schema comes from the same readers.
"""

import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from bayesdec_cli.core.errors import ProblemError, Source
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.files import (
    PROBLEM_SIZE,
    Folder,
    decode,
    names_tables,
    read_bytes,
    source_name,
)
from bayesdec_cli.formats.header import ReadContext
from bayesdec_cli.formats.parameters import read_settings
from bayesdec_cli.formats.schema import BLOCKS, Schema
from bayesdec_cli.formats.yaml_nodes import YamlList, YamlMapping, YamlNode, from_python, parse_yaml
from bayesdec_cli.kinds.registry import MARKERS, kind_named, model_of, process_of
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import COST, PRIOR

if TYPE_CHECKING:
    from bayesdec_cli.inference.problem import Statistical

_SILVER_KEYS = rb'"(SilverDecisions|childEdges)"'


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A file becomes millions of objects without cycles, and scanning them triples the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_source(path: Path, tree: int | None = None) -> Source:
    """The YAML text of a problem; another program's file is translated first.

    `tree` picks one, from 1, of the trees in a SilverDecisions file.
    """
    content, name = read_bytes(path, limit=PROBLEM_SIZE), source_name(path)
    # Without zero bytes and byte-order marks, ASCII reads alike in UTF-8, 16 and 32.
    start = content[:200].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if start.startswith(b"{") and re.search(_SILVER_KEYS, content.replace(b"\0", b"")):
        from bayesdec_cli.formats.foreign.silver_decisions import translate_tree

        return translate_tree(decode(content, name), tree)
    if start.startswith(b"<") and not start.startswith(b"<<"):
        from bayesdec_cli.formats.foreign.networks import translate_network

        return translate_network(content, name)
    return decode(content, name)


@_collector_paused()
def read_problem(
    origin: Path | Mapping[str, object],
    folder: Folder,
    settings: Mapping[str, object],
    data: Path | None = None,
) -> Problem:
    """`settings` give parameters other values, and `data` replaces the problem's data file."""
    if isinstance(origin, Path):
        return read_text(read_source(origin), folder, settings, data)
    return _read(from_python(origin, Source("<mapping>")), ReadContext(folder, data), settings)


@_collector_paused()
def read_text(
    source: Source, folder: Folder, settings: Mapping[str, object] = {}, data: Path | None = None
) -> Problem:
    context = ReadContext(folder, data)
    with context.faults:
        return _read(parse_yaml(source, context.faults), context, settings)
    raise context.faults.error()


def _read(root: YamlNode, context: ReadContext, settings: Mapping[str, object]) -> Problem:
    with context.faults:
        problem = _read_kind(root, context)
        problem = replace(problem, formulas=tuple(context.formulas), files=context.folder.files)
        problem = _with_measures(problem, cast(YamlMapping, root), context)
        if context.data and not model_of(problem).infers:
            raise ProblemError(f"--data does not apply: a {problem.kind} has no data", root)
        if context.tables:
            uses = tuple(table.use() for table in context.tables.values())
            problem = replace(cast("Statistical", problem), data_use=uses)
        problem = with_settings(problem, settings)
    _offer_earlier_reading(context)
    context.faults.check()
    return problem


def _with_measures(problem: Problem, root: YamlMapping, context: ReadContext) -> Problem:
    """`measures` and `subject_to` name parts of the problem, so they are read after it."""
    if not (keys := [key for key in root.keys if key.text.lower() in ("measures", "subject_to")]):
        return problem
    if problem.reads_measures:
        return problem
    if (process := process_of(problem)) is None:
        message = (
            f"'{keys[0].text}' does not apply: a {problem.kind} problem has no paths to follow"
        )
        raise ProblemError(message, keys[0], "it goes with a table, a tree or a diagram")
    from bayesdec_cli.formats.measures import with_measures

    return with_measures(problem, root, process.vocabulary(), context.faults)


def _offer_earlier_reading(context: ReadContext) -> None:
    """A problem that does not open may rest on how an earlier version read its data."""
    found = context.faults.found
    upgrades = [upgrade for dialect in context.dialects for upgrade in dialect.upgrades]
    if found and upgrades and not any(fault.upgrade for fault in found):
        offer = f"if an earlier version read this, 'bayesdec convert' {upgrades[0].offer}"
        hint = "; ".join(filter(None, [found[-1].hint, offer]))
        found[-1] = found[-1]._replace(hint=hint, upgrade=upgrades[0])


def with_settings(problem: Problem, settings: Mapping[str, object]) -> Problem:
    """The problem with some parameters set, its numbers checked at those values."""
    inputs = {
        name: value
        for name, value in settings.items()
        if name.lower().startswith((PRIOR, COST))
        and name not in problem.parameters.names
        and model_of(problem).states
    }
    if settings := {name: value for name, value in settings.items() if name not in inputs}:
        parameters = read_settings(problem, settings)
        # A setting on the command line also holds in every scenario.
        names = [*map(parameters.names.spelling, settings)]
        scenarios = {name: one.overruled(names) for name, one in problem.scenarios.items()}
        problem = replace(problem, parameters=parameters, scenarios=scenarios)
        problem = model_of(problem).covering({}).problem
    if inputs and (states := model_of(problem).states):
        scope = Scope(problem.parameters.names, problem.lookups)
        nodes = {name: from_python(x, Source(f"--set {name}")) for name, x in inputs.items()}
        problem = states.with_values(scope.numbers_by_key(nodes))
    model_of(problem).validate()
    return problem


def _read_kind(root: YamlNode, context: ReadContext) -> Problem:
    hint = "'bayesdec example' lists problems to start from"
    if not isinstance(root, YamlMapping):
        raise root.expected("a problem, with keys such as 'states' or 'tree'", hint)
    keys = {key.text.lower(): key for key in root.keys}
    marker = next((marker for marker in MARKERS if marker in keys), None)
    if marker is None:
        markers = Names("key", MARKERS)
        for text, key in keys.items():
            if (close := markers.suggestion(text)).startswith("did you mean"):
                raise ProblemError(f"unknown key '{key.text}'", key, close)
        kinds = "states, tree, diagram, likelihood, models, regression, groups or series"
        message = f"no key says what kind of problem this is: expected {kinds}"
        raise ProblemError(message, root, hint)
    return kind_named(MARKERS[marker]).read(_with_files_read(root, context), context)


def _with_files_read(root: YamlMapping, context: ReadContext) -> YamlMapping:
    """Only a problem that may name a table is to import the reader of tables."""
    if not (names_tables(root) or isinstance(root.get("parameters"), YamlList)):
        return root
    from bayesdec_cli.formats.tables.blocks import TableFiles, with_files_read

    return with_files_read(root, TableFiles(context.folder, context.dialects))


def problem_schema() -> Schema:
    # Importing a reader declares its blocks.
    import bayesdec_cli.formats.lookups
    import bayesdec_cli.formats.ready_sample
    import bayesdec_cli.formats.scenarios
    import bayesdec_cli.formats.studies  # noqa: F401

    kinds = [kind_named(name) for name in dict.fromkeys(MARKERS.values())]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "bayesdec problem",
        "anyOf": [kind.keys.schema for kind in kinds],
        "$defs": {name.replace(" ", "_"): BLOCKS[name].definition() for name in sorted(BLOCKS)},
    }
