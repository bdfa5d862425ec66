"""Prior and data to a posterior or a Bayes factor."""
