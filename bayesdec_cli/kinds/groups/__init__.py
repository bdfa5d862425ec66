"""Hierarchical models of groups: partial pooling."""
