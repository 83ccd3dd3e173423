"""Logs written record by record, and the command run in this process."""

import json
from unittest.mock import patch

import pytest
import trio
from click.testing import CliRunner

from harness import FileStore
from harness.cli import main
from harness.records import log
from harness.records.content import Text, ToolCall
from harness.records.inputs import Crash, Input, Message
from harness.records.operations import Operation, Transition
from harness.records.usage import Bill, Usage

EPOCH = 1_800_000_000
HOSTILE = (
    "</pre></details><script>document.title='ran'</script><img src=x onerror=alert(1)>\"'><b id=injected>&lt;"
    "\x1b]0;title\x07\x1b[2J\x9b31m\rover\u202e\x00"
)


def command(*arguments):
    """Its exit code, output and error output."""
    with patch("sys.argv", ["harness", *map(str, arguments)]), CliRunner().isolation() as (out, err, _):
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, out.getvalue().decode(), err.getvalue().decode()


def save(session, *moments):
    async def commits():
        seq = 1
        for at, *records in moments:
            yield log.Commit(seq, EPOCH + at, tuple(records))
            seq += len(records)

    trio.run(FileStore().create, session, commits())


def opening(*content):
    return log.Created("key", "nonce"), log.Setup("openai/any", "Be brief."), Input("m1", Message(content))


def reply(turn, text, tool="Bash", **commands):
    calls = [ToolCall(tool, json.dumps({"command": line}), key, key) for key, line in commands.items()]
    yield log.ModelResponse(turn, (Text(text), *calls), bill=Bill(Usage(100, 900, 0, 20), 0.25))
    for call in calls:
        yield log.ToolCallStatus(call.id, "accepted")
        yield Operation(call.id, "shell", 1, call.id, "reattach")
        yield Transition(call.id, "awaiting")


def result(call, text, status="completed"):
    return Transition(call, status), log.ToolCallStatus(call, status, (Text(text),))


def save_eventful(session, text="fine", tool="Bash"):
    """Two calls overlap, a crash cuts turn 2 short, and a compaction follows."""
    save(
        session,
        (0, *opening(Text(f"Build it. {text}")), log.Turn(1)),
        (2, *reply(1, f"Starting. {text}", tool, c1=f"make {text}", c2="make test")),
        (6, *result("c2", "\n".join(f"case {n}" for n in range(100)), "failed")),
        (6, log.ToolCallStatus("c1", "running", (Text("wait"),)), log.Turn(2)),
        (8, Input("x", Crash()), log.Turn(3)),
        (10, *reply(3, "Waiting.")),
        (14, *result("c1", f"built {text}"), log.Turn(4, log.Summarise(1, 5, "Summarise.", 5))),
        (16, *reply(4, f"So far: {text}"), log.Compaction(5, "<", ">", 1234), log.Turn(5)),
        (20, *reply(5, "Done."), log.Closed("done")),
    )
