"""Trees whose subtrees recur, as Markov decision processes on the states that they reach."""
