"""Cuts a graph into segments, one for each device in turn, and runs them."""
