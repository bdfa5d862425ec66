"""Models to results: fold-back, risk sets, minimax, sampling plans, sensitivity."""
