"""`python -m harness`."""

import os
import sys

from harness.cli import main

# Python puts the current folder first, where a workspace's file could stand in for a module loaded later.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]
main()
