"""Small helpers that several layers share. Nothing here is public."""
