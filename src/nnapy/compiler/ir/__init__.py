"""The compiler's representation: views, formulas and steps."""
