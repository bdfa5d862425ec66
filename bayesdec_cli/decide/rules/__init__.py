"""Rules judged in every state: their risks, which of them are admissible, and minimax."""
