"""The normal linear model: least squares, subsets, ridge and Box-Cox."""
