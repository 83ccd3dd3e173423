"""Runs the example service as its users do: under uvicorn, in a process of its own, over HTTP."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import trio
from httpx_sse import aconnect_sse

EXAMPLES = Path(__file__).parents[2] / "examples"


class Service:
    def __init__(self, folder):
        self.folder, self._process = folder, None
        transport = httpx.AsyncHTTPTransport(uds=str(folder / "http"))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://service", timeout=None)

    def start(self, **env):
        options = ["--app-dir", EXAMPLES, "--uds", "http", "--timeout-graceful-shutdown", "1"]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", "service:app", *options],
                cwd=self.folder,
                env=os.environ | env,
                stdout=log,
                stderr=log,
            )

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    async def request(self, method, path, **options):
        """It is repeated until it is answered, as a queue or a webhook's sender does."""
        while True:
            try:
                response = await self.client.request(method, path, **options)
                if response.status_code != 503:
                    return response
            except httpx.TransportError:
                assert self._process.poll() is None, (self.folder / "log").read_text()
            await trio.sleep(0.05)

    async def put(self, path, **body):
        return (await self.request("PUT", path, json=body)).raise_for_status().json()["new"]

    async def result(self, session):
        return (await self.request("GET", f"/{session}/result")).raise_for_status().json()

    async def follow(self, session, seen):
        """Reads for ever, and reconnects as a browser does."""
        last = "0"
        while True:
            try:
                headers = {"Last-Event-ID": last}
                async with aconnect_sse(self.client, "GET", f"/{session}/events", headers=headers) as source:
                    async for event in source.aiter_sse():
                        seen.append(json.loads(event.data))
                        last = event.id or last
            except httpx.TransportError:
                await trio.sleep(0.05)

    def builds(self):
        path = self.folder / "builds.txt"
        return sorted(path.read_text().split()) if path.exists() else []

    def deploys(self):
        with closing(sqlite3.connect(self.folder / "deploys.db")) as database:
            return sorted(version for (version,) in database.execute("SELECT version FROM deploys"))
