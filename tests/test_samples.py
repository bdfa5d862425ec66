"""Every sample meets its own expectations, fits the schema, and displays in every form."""

import csv
import io

import jsonschema
import pytest
import yaml
from support import PROBLEMS, invoke

import bayesdec_cli as api
from bayesdec_cli.kinds.registry import document_of

every_sample = pytest.mark.parametrize(
    "path", sorted(PROBLEMS.glob("*.yaml")), ids=lambda path: path.stem
)


@every_sample
def test_the_printed_sample_meets_its_expectations(path):
    result = invoke("check", "-", input=invoke("example", path.stem).stdout)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "expectation" in result.stdout


@every_sample
def test_schema_accepts(path):
    problem = yaml.load(path.read_text(encoding="utf-8"), yaml.BaseLoader)
    validator = jsonschema.Draft7Validator(api.schema())
    assert validator.is_valid(problem), jsonschema.exceptions.best_match(
        validator.iter_errors(problem)
    )
    assert not validator.is_valid(problem | {"titel": "misspelt"})


@every_sample
def test_text_fits_80_columns_and_csv_is_rectangular(path):
    problem = api.load(path)
    without_prior = problem.kind == "table" and problem.prior is None
    result = api.minimax(problem) if without_prior else api.solve(problem, explain=True)
    assert max(map(len, api.render(result).splitlines())) <= 80
    for table in document_of(result).sheets():
        header, *rows = csv.reader(io.StringIO(api.render(result, "csv", table=table)))
        assert all(len(row) == len(header) for row in rows)
