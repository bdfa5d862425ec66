"""One package for each kind of problem, each found through `registry`."""
