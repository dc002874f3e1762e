"""One record per operation, in a module per family. Import a record from its family's module."""
