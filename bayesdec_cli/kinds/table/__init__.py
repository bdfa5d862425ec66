"""Decision tables: states, actions, losses and experiments."""
