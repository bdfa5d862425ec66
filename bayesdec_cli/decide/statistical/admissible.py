"""Where the engine looks for this analysis."""

from bayesdec_cli.decide.frequentist.admissible import admissible

__all__ = ["admissible"]
