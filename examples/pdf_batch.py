"""Read 300 PDFs with a shared request limit and a fallback, through an outage and a `kill -9`.

`read_all` is the batch job. The rest puts it to the test: it serves two fake providers on this machine, runs
the job as a child process, takes the first provider down, kills the job halfway, and runs it again.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections import Counter
from pathlib import Path

import trio
from pydantic import BaseModel, Field
from pypdf import PdfWriter

import harness
from harness.protocols import Request
from harness.testing import ProviderServer
from harness.testing.server import HttpError

PDFS, LIMIT = 300, 8


class Invoice(BaseModel):
    number: int
    euros: float = Field(gt=0)


async def read_all(first_url: str, second_url: str) -> None:
    """Write each PDF's answer to answers.json. Running this again finishes what an earlier run left."""
    first = harness.model("anthropic/claude-sonnet-5-5", base_url=first_url, api_key="none")
    second = harness.model("openai/gpt-6.2-sol", base_url=second_url, api_key="none")
    agent = harness.Agent(
        harness.LimitedModel(first, max_concurrent=LIMIT),
        fallbacks=[harness.LimitedModel(second, max_concurrent=LIMIT)],
        output=Invoice,
        store="sessions",
    )
    open_sessions = trio.CapacityLimiter(32)  # Each holds its log open and its PDF in memory.
    answers: dict[str, object] = {}

    async def read(path: Path) -> None:
        async with open_sessions:
            pdf = await trio.to_thread.run_sync(harness.document, path)
            try:
                # With these two ids, a PDF that is answered already costs no request.
                result = await agent.run([f"Read {path.name}", pdf], session=path.stem, input_id="read")
            except harness.ModelError as error:  # Uncaught, it would cancel the other PDFs.
                answers[path.name] = {"error": str(error)}
            else:
                answers[path.name] = result.output.model_dump() if result.output else {"error": result.reason}

    async with trio.open_nursery() as nursery:
        for path in sorted(Path().glob("*.pdf")):
            nursery.start_soon(read, path)
    Path("answers.json").write_text(json.dumps(answers))


class Provider:
    """The script of a fake provider, which goes down after `lasts` answers."""

    def __init__(self, lasts: int) -> None:
        self.lasts = lasts
        self.answered: list[str] = []
        self.failed = self.busy = self.peak = 0

    async def reply(self, request: Request) -> str | HttpError:
        self.busy += 1
        self.peak = max(self.peak, self.busy)
        await trio.sleep(0.05)
        self.busy -= 1
        if len(self.answered) >= self.lasts:
            self.failed += 1
            return HttpError(529, "Overloaded")
        name = request.items[0].text.split()[1]
        self.answered.append(name)
        return json.dumps(truth(name))


def truth(name: str) -> dict[str, float]:
    number = int(name.removesuffix(".pdf"))
    return {"number": number, "euros": number + 0.5}


def write_pdf(name: str) -> None:
    pdf = PdfWriter()
    pdf.add_blank_page(595, 842)
    pdf.add_metadata({"/Title": f"Invoice {name}"})
    pdf.write(name)


def main() -> None:
    names = [f"{number:03}.pdf" for number in range(PDFS)]
    for name in names:
        write_pdf(name)
    first, second = Provider(lasts=50), Provider(lasts=2 * PDFS)
    with ProviderServer(first.reply) as first_server, ProviderServer(second.reply) as second_server:
        job = [sys.executable, __file__, first_server.url, second_server.url]
        with subprocess.Popen(job) as child:
            while len(second.answered) < 100:
                assert child.poll() is None, "the job ended before it could be killed"
                time.sleep(0.01)
            child.kill()
        assert not Path("answers.json").exists()
        first.lasts = 2 * PDFS
        subprocess.run(job, check=True)

    assert json.loads(Path("answers.json").read_text()) == {name: truth(name) for name in names}
    for received in (*first_server.requests, *second_server.requests):
        name = received.request.items[0].text.split()[1]
        assert b64encode(Path(name).read_bytes()).decode() in json.dumps(received.body)
    assert max(first.peak, second.peak) <= LIMIT
    # Only the sessions that were open at the kill may have lost a reply.
    times = Counter(first.answered + second.answered)
    assert max(times.values()) <= 2 and times.total() <= PDFS + 32
    # Only those that were open when the outage began found out for themselves, in three attempts each.
    assert 0 < first.failed <= 3 * 32 + LIMIT
    assert len(first.answered) > 50  # The first model took over again.
    print(
        f"{PDFS} PDFs: {len(first.answered)} answers from the first model, {len(second.answered)} from the "
        f"fallback, {first.failed} failed requests, and at most {max(first.peak, second.peak)} at once."
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        logging.getLogger("harness").setLevel(logging.ERROR)  # Each retry and fallback is a warning.
        trio.run(read_all, sys.argv[1], sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            main()
