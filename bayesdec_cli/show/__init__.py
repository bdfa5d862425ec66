"""Results to text, JSON, CSV, plots and HTML."""
