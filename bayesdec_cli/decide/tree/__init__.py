"""Decision trees: folding back, and what is read from the folded tree."""
