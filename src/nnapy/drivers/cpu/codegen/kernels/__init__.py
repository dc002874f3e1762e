"""A kernel generator for each primitive. None knows which instruction set it writes for."""
