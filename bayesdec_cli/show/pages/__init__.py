"""One module for each `Result.view`: `blocks(result)` for people, `sheet(result)` for CSV."""
