"""Outages, edits beside a formatter, and interrupted batches, with real processes."""
