"""Benchmarks of the harness's cost and speed. Run `python -m benchmarks --help` in a checkout."""
