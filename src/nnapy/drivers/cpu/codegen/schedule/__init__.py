"""Which thread computes which rows of each kernel, and when."""
