"""Runs the pure core and the specification side by side, with no simulator. See docs/specification.md."""
