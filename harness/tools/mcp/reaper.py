"""A script: it runs an MCP server, and kills what is left of their process group once the server has exited.

A child that inherited the server's output would otherwise hide its death, and hold every call until its
deadline. It runs as `python -I -S`, and the SDK makes it the group's leader.
"""

import os
import signal
import subprocess
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # The server gets it too, and may need time to leave.
    try:
        server = subprocess.Popen(sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
    os.closerange(0, 2)
    server.wait()
    os.killpg(os.getpid(), signal.SIGKILL)
