"""The normal linear model: plain, over subsets, shrunk, or transformed."""
