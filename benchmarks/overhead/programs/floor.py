"""The floor: a bare httpx and json loop on Trio, with one sync a turn. It checks and recovers nothing."""

import json
import os
import ssl
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.overhead.programs.common import MODEL, Job, fetch, given, measured, shell

# As the harness does, keep httpx from loading its own command, with click and rich.
sys.modules["httpx._main"] = None  # type: ignore[assignment]

import httpx  # noqa: E402
import trio  # noqa: E402

URL = os.environ["OPENAI_BASE_URL"] + "/responses"
TOOLS = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in ("fetch", "shell")]
NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
dumps = json.JSONEncoder(separators=(",", ":")).encode


async def ask(client: httpx.AsyncClient, body: bytes, stream: bool) -> Any:
    if not stream:
        return (await client.post(URL, content=body)).json()["output"]
    async with client.stream("POST", URL, content=body) as response:
        events = [json.loads(line[5:]) async for line in response.aiter_lines() if line.startswith("data:")]
    return events[-1]["response"]["output"]


async def converse(job: Job, number: int, encode_once: bool) -> list[Any]:
    head = {"model": MODEL, "stream": job.stream, "tools": TOOLS}
    history: list[Any] = []
    new = [{"role": "user", "content": job.prompt}]
    async with httpx.AsyncClient(verify=NO_ROOTS, timeout=None, trust_env=False) as client:
        with open(f"state/{number}.floor", "ab", buffering=0) as log:
            while True:
                encoded = dumps(new)[1:-1].encode()
                log.write(encoded + b"\n")
                if job.sessions == 1:  # Nothing else could run meanwhile, so a thread would only add CPU.
                    os.fsync(log.fileno())
                else:
                    await trio.to_thread.run_sync(os.fsync, log.fileno())
                if encode_once:
                    history.append(encoded)
                    body = b'%b,"input":[%b]}' % (dumps(head)[:-1].encode(), b",".join(history))
                else:
                    history += new
                    body = dumps({**head, "input": history}).encode()
                new = await ask(client, body, job.stream)
                if not (calls := [item for item in new if item["type"] == "function_call"]):
                    return history
                for call in calls:
                    arguments = json.loads(call["arguments"])
                    output = shell(**arguments) if job.shell else await fetch(**arguments)
                    new.append({"type": "function_call_output", "call_id": call["call_id"], "output": output})


async def work(job: Job, histories: list[Any], encode_once: bool) -> None:
    async def keep(number: int) -> None:
        histories.append(await converse(job, number, encode_once))

    if job.resume:  # The lower bound for resuming is parsing the harness's log.
        for log in Path("state").glob("*.jsonl"):
            histories += map(json.loads, log.read_bytes().splitlines())
    async with trio.open_nursery() as nursery:
        for number in range(job.sessions):
            nursery.start_soon(keep, number)


async def main(job: Job) -> None:
    histories: list[Any] = []
    task = partial(work, job, histories, encode_once="--encode-once" in sys.argv)
    if job.idle:
        await task()
        await trio.sleep(job.settle)
    with measured():
        await (trio.sleep(job.idle) if job.idle else task())


trio.run(main, given())
