"""Writes small logs in each program's format, and runs the command on them."""

import json
from datetime import UTC, datetime
from itertools import count

from click.testing import CliRunner

from harness.cli.cost import cost

START = 1_790_000_000
OPUS, GPT = "claude-opus-4-8", "gpt-6.3-astra"


class Writer:
    def __init__(self, name="s", at=0):
        self.name, self.at, self.records, self.tip, self._ids = name, at, [], None, count()

    def add(self, record, after=1):
        self.at += after
        stamp = datetime.fromtimestamp(START + self.at, UTC).isoformat().replace("+00:00", "Z")
        self.records.append({**record, "timestamp": stamp})

    def new_id(self):
        return f"{self.name}-{next(self._ids)}"

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in self.records), "utf-8"
        )
        return path


class Claude(Writer):
    agent = None

    def line(self, kind, after=1, **fields):
        side = {"isSidechain": True, "agentId": self.agent} if self.agent else {"isSidechain": False}
        parent, self.tip = self.tip, self.new_id()
        self.add({"type": kind, "uuid": self.tip, "parentUuid": parent, **side, **fields}, after)

    def user(self, text="Go on.", after=1, **fields):
        self.line("user", after, message={"role": "user", "content": text}, **fields)

    def result(self, text="ok", after=1, **fields):
        self.user([{"type": "tool_result", "tool_use_id": self.call, "content": text}], after, **fields)

    def reply(
        self, read, written, output, tool=None, arguments=None, *, model=OPUS, stop="end_turn", **usage
    ):
        """As it is streamed: a line for each block, of which only the last has the final count."""
        key, self.call = self.new_id(), self.new_id()
        blocks = [{"type": "thinking", "thinking": ""}, {"type": "text", "text": "Well."}]
        if tool:
            blocks.append({"type": "tool_use", "id": self.call, "name": tool, "input": arguments or {}})
        for block in blocks:
            last = block is blocks[-1]
            counts = {
                "input_tokens": 0,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written,
                "output_tokens": output if last else 1,
                **usage,
            }
            message = {"id": key, "model": model, "content": [block], "usage": counts}
            self.line("assistant", message={**message, "stop_reason": stop if last else None})


def ordered_id(number):
    return f"019d0000-{number:04x}-7000-8000-000000000000"


class Codex(Writer):
    def __init__(self, number=1, **meta):
        super().__init__(f"c{number}")
        self.number, self.total = number, {}
        self.line("session_meta", 0, id=ordered_id(number), model_provider="openai", **meta)

    def line(self, kind, after=1, **payload):
        self.add({"type": kind, "payload": payload}, after)

    def user(self, text="Go on.", after=1, model=GPT):
        self.line("event_msg", after, type="task_started", turn_id=ordered_id(self.number))
        self.line("turn_context", 0, model=model, turn_id=ordered_id(self.number))
        content = [{"type": "input_text", "text": text}]
        self.line("response_item", 0, type="message", role="user", content=content)
        self.line("event_msg", 0, type="user_message", message=text)

    def reply(self, prompt, cached, output, tool=None, arguments=None, **more):
        self.call = self.new_id()
        if tool:
            call = {"name": tool, "call_id": self.call, "arguments": json.dumps(arguments or {})}
            self.line("response_item", type="function_call", **call)
        else:
            content = [{"type": "output_text", "text": "Done."}]
            self.line("response_item", type="message", role="assistant", content=content)
        self.last = {"input_tokens": prompt, "cached_input_tokens": cached, "output_tokens": output, **more}
        self.total = {name: self.total.get(name, 0) + tokens for name, tokens in self.last.items()}
        self.count()

    def count(self):
        info = {"total_token_usage": self.total, "last_token_usage": self.last}
        self.line("event_msg", 0, type="token_count", info=info)

    def result(self, text="ok", after=1):
        self.line("response_item", after, type="function_call_output", call_id=self.call, output=text)


class Pi(Writer):
    def __init__(self):
        super().__init__("p")
        self.add({"type": "session", "version": 3, "id": "p", "cwd": "/"})

    def line(self, kind, after=1, **fields):
        parent, self.tip = self.tip, self.new_id()
        self.add({"type": kind, "id": self.tip, "parentId": parent, **fields}, after)

    def user(self, text="Go on.", after=1):
        self.line("message", after, message={"role": "user", "content": text})

    def reply(self, read, written, output, tool=None, *, provider="anthropic", model=OPUS, **usage):
        self.call = self.new_id()
        content = [{"type": "toolCall", "id": self.call, "name": tool, "arguments": {}}] if tool else []
        counts = {"input": 0, "cacheRead": read, "cacheWrite": written, "output": output, **usage}
        message = {"role": "assistant", "provider": provider, "model": model, "content": content}
        self.line("message", message={**message, "usage": counts})

    def result(self, text="ok", after=1):
        content = [{"type": "text", "text": text}]
        self.line(
            "message", after, message={"role": "toolResult", "toolCallId": self.call, "content": content}
        )


def invoke(*arguments):
    return CliRunner().invoke(cost, [str(each) for each in arguments], catch_exceptions=False)


def replayed(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


def surveyed(*arguments):
    return replayed(*arguments, "--replay", 0)


def counts(spend):
    return tuple(spend[name] for name in ("requests", "input_tokens", "cached_tokens", "output_tokens"))
