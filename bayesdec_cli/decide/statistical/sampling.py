"""Where the statistical engine finds the analyses of a further sample."""

from bayesdec_cli.decide.sampling.fold import fold
from bayesdec_cli.decide.sampling.solve import solve

__all__ = ["fold", "solve"]
