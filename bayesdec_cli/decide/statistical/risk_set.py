"""Where the engine looks for this analysis."""

from bayesdec_cli.decide.frequentist.risk_set import risk_set

__all__ = ["risk_set"]
