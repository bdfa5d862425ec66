"""Where the statistical engine finds the analyses of a further sample."""

from bayesdec_cli.decide.sampling.fold import fold
from bayesdec_cli.decide.sampling.solve import extend

__all__ = ["extend", "fold"]
