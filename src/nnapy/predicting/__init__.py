"""From photos, sounds and arrays to results that people can read. `nnapy run` is a thin shell around it."""
