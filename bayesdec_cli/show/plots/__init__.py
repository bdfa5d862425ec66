"""One module for each `Result.view`, whose `charts(result)` lists its pictures."""
