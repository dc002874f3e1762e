"""How a record states its place in NNAPI, and how operands are matched against that."""
