"""Reading files: YAML, expressions, tables of data, and other programs' formats."""
