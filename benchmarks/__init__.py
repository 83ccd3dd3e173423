"""What the harness costs and how fast it is. Run `python -m benchmarks --help` in a checkout."""
