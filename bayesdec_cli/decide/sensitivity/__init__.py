"""Would the decision change? Sweeps along ranges, and draws from distributions."""
