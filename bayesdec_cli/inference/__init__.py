"""From a posterior to actions, estimates and tests: what the statistical kinds share."""
