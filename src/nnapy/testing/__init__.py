"""The kit for driver authors: model helpers, fault injection and the conformance cases."""
