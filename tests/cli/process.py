"""The command as a real process, in front of the strict server."""

import json
import subprocess
import sys
import time

HARNESS = [sys.executable, "-m", "harness"]


def using(server, provider="openai"):
    return ["-m", f"{provider}/scripted", "--base-url", server.url]


def start(*arguments, **options):
    return subprocess.Popen([*HARNESS, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options)


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError
