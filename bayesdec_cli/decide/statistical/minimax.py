"""Where the engine looks for this analysis."""

from bayesdec_cli.decide.frequentist.minimax import minimax

__all__ = ["minimax"]
