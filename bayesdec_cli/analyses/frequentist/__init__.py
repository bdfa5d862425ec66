"""Rules of a statistical problem judged by their risk functions (Wald, 1950)."""
