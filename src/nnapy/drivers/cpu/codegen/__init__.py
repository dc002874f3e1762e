"""From a program to machine code. Nothing here is imported while the cache has what is needed."""
