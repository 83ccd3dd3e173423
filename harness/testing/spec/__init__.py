"""The executable specification: what a log means. It shares no code with `harness.core`.

Read `conversation.py`, then `session.py`, then `results.py`. Together they define each request and each
result from the log alone. `decisions/` defines which records a session must write, and when.

This code is written to be read. It keeps no index and recounts whatever it needs.
"""
