"""Several parametric models of the same data, compared by Bayes factors."""
