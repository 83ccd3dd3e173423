"""The crash check of `harness crashes`, run on the harness and its peers."""
