"""The JSON Schema of problem files, assembled from the blocks that the readers use."""

from importlib import import_module

from bayesdec_cli.read.blocks import BLOCKS, Schema
from bayesdec_cli.read.problem import READERS


def problem_schema() -> Schema:
    # Importing a reader declares its blocks.
    import_module("bayesdec_cli.read.lookups")
    readers = [import_module(f"bayesdec_cli.read.{n}") for n in dict.fromkeys(READERS.values())]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "bayesdec problem",
        "anyOf": [reader.PROBLEM.schema for reader in readers],
        "$defs": {name.replace(" ", "_"): BLOCKS[name].definition() for name in sorted(BLOCKS)},
    }
