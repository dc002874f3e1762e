"""The box operations of object detectors."""
