"""A server without the SDK, which starts at once and does one thing at a time.

With an argument, it exits unless that file exists.
"""

import json
import os
import sys
import time
from pathlib import Path


def answer(request):
    match request["method"]:
        case "initialize":
            info = {"name": "plain", "version": "1"}
            about = {"serverInfo": info, "capabilities": {"tools": {}}, "instructions": "Ids are in hex."}
            return {"result": {"protocolVersion": "2025-11-25", **about}}
        case "tools/list":
            return {"result": {"tools": [{"name": "do", "inputSchema": {}}, {"name": "other"}]}}
        case "tools/call":
            arguments = request["params"]["arguments"]
            if "touch" in arguments:
                Path(arguments["touch"]).touch()
            while not os.path.exists(arguments.get("until", "/")):
                time.sleep(0.01)
            return {
                "result": arguments.get("result", {"content": [{"type": "text", "text": str(os.getpid())}]})
            }
    return {"error": {"code": -32601, "message": "No such method."}}


def reply(request):
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request)})


if __name__ == "__main__" and all(map(os.path.exists, sys.argv[1:])):
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(reply(request), flush=True)
