"""Chooses a device for each operation."""
