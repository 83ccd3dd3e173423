"""Fuzz targets for the parsers that we wrote. Only `__main__` needs atheris."""
