"""Rules of a statistical problem judged by their risk functions, without a prior (Wald, 1950)."""
