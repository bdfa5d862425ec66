"""The best policy that meets constraints, pure and mixed."""
