"""A script that runs an MCP server and, once the server exits, kills the rest of its process group.

Otherwise a child that inherited the server's output would hide the exit, and every call would wait until its
deadline. The script runs under `python -I -S`, and the SDK makes it the group's leader.
"""

import os
import signal
import subprocess
import sys

CANNOT_START = "cannot start it: "

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # The server gets it too, and may need time to exit.
    try:
        server = subprocess.Popen(sys.argv[1:])
    except OSError as error:
        sys.exit(f"{CANNOT_START}{error}")
    os.closerange(0, 2)
    server.wait()
    os.killpg(os.getpid(), signal.SIGKILL)
