"""Reductions and pooling."""
