"""Formulas on vectors, inside one kernel's function."""
