"""Confines the writes of commands and file tools, and hides directories from them.

- `layout` decides which directories a session may write, and which stay protected inside those.
- `backends` turns a layout into a way to start a command. `linux` is the part that runs in the new process.
- Only the command is confined. Its supervisor is not, and the sandbox does not depend on the harness's life.
- No file that a command can write has a say in the layout.
"""
