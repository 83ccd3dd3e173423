"""Measures the power of the tests with a sample of mutants. See docs/mutation.md."""
