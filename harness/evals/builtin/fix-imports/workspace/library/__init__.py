"""Books and their readers."""
