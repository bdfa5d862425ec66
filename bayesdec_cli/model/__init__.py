"""What every problem and every result has, whatever its kind."""
