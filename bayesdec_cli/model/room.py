"""How large the arrays of a tree, a cohort or a diagram may be."""

from bayesdec_cli.model.errors import Limit

CELLS = Limit("numbers in one table of a tree or a diagram", 40_000_000)
# numpy broadcasts 32 axes.
AXES = Limit("nodes that one table of a tree or a diagram depends on", 28)
POINTS = Limit("points for one distribution", 1_000_000)
# This leaves room to add amounts up along any path.
LARGEST = 1e300
