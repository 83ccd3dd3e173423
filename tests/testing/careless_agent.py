"""An agent without libraries, which starts at once. Its argument names its fault."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

habit, saved = sys.argv[1], Path(os.environ["CRASH_STATE"], "messages")
TOOL = {"name": "sh", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}


def ask():
    tools = {} if habit == "no tool" else {"tools": [{"type": "function", "function": TOOL}]}
    body = json.dumps({"model": "m", "messages": messages, **tools})
    head = f"Authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\nContent-Length: {len(body)}"
    port = int(os.environ["OPENAI_BASE_URL"].rpartition(":")[2].removesuffix("/v1"))
    while True:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f"POST /v1/chat/completions HTTP/1.0\r\n{head}\r\n\r\n{body}".encode())
            status, _, reply = connection.makefile("rb").read().partition(b"\r\n\r\n")
        if b" 503 " not in status or habit == "no retries":
            return json.loads(reply)["choices"][0]["message"]


def run(call):
    command = json.loads(call["function"]["arguments"])["command"]
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


def add(*new):
    messages.extend(new)
    saved.with_suffix(".new").write_text(json.dumps(messages))
    saved.with_suffix(".new").replace(saved)


def answer(reply, result):
    calls = reply.get("tool_calls") or []
    add(*({"role": "tool", "tool_call_id": call["id"], "content": result(call)} for call in calls))


if habit == "forget" or not saved.exists():
    messages = [{"role": "user", "content": os.environ["CRASH_TASK"]}]
else:
    messages = json.loads(saved.read_text())
    if habit == "give up":
        sys.exit("No way back.")
    if habit != "dangle":
        answer(messages[-1], {"invent": lambda _: "receipt-0123456789ab"}.get(habit, run))
while (reply := ask()).get("tool_calls"):
    add(reply)
    answer(reply, {"skip": lambda _: "Fine.", "double": lambda call: run(call) * 2}.get(habit, run))
