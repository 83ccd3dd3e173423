"""The evidence for the guarantees. docs/properties.md says how to run and extend it."""
