"""Problems in other programs' formats: each module has `export(problem)`."""
