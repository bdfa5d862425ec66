"""A table's decision rules, judged by their risk in each state: risk set, admissible, minimax."""
