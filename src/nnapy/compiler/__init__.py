"""Lowers a graph to a few primitives and optimises them. The CPU and GPU drivers share all of it."""
