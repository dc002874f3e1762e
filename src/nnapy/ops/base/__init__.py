"""What the records of several families are built from."""
