"""Writes logs in Unreal Agent's format."""

import json
import random


class GoLog:
    def __init__(self, session="go-1"):
        header = {"Version": 2, "Session": {"ID": session, "CreatedAt": "2026-03-01T09:00:00.123456789Z"}}
        self.lines = [{"type": "session", "data": header}]
        self.items = self.turns = 0
        self.made_in = {}

    def item(self, kind, data, operations=None):
        self.items += 1
        at = f"2026-03-01T09:{self.items // 60 % 60:02}:{self.items % 60:02}.5Z"
        item = {"Sequence": self.items, "RecordedAt": at, "Kind": kind, "Data": data}
        self.lines.append({"type": "item", "data": {"Item": item, "Operations": operations}})

    def say(self, payload, kind="external"):
        self.item("input", {"ID": f"in-{self.items}", "Kind": kind, "Payload": payload})

    def turn(self, kind="regular"):
        self.turns += 1
        self.item("turn", {"ID": f"t{self.turns}", "PreviousTurnID": f"t{self.turns - 1}", "Type": kind})

    def respond(self, text, calls=(), stop="complete", tokens=100):
        output = [{"Type": "message", "Data": {"Role": "assistant", "Text": text}}]
        output.append({"Type": "provider", "Data": {"Type": "reasoning", "Raw": {"secret": "sealed"}}})
        for call, name, arguments in calls:
            output.append(
                {"Type": "tool_call", "Data": {"CallID": call, "Name": name, "Arguments": arguments}}
            )
            self.made_in[call] = f"t{self.turns}"
        usage = {"InputTokens": tokens, "CachedInputTokens": 30, "CacheWriteInputTokens": 20}
        usage |= {"OutputTokens": 10, "ReasoningTokens": 4}
        failure = None if stop else {"Code": "server_error", "Message": "it broke"}
        response = {"ID": "r", "Stop": stop, "Output": output, "Usage": usage, "Failure": failure}
        self.item("model_response", {"TurnID": f"t{self.turns}", "Response": response})

    def answer(self, *arguments, **options):
        self.turn()
        self.respond(*arguments, **options)

    def status(self, call, status="ready", state=None, kind="shell", error="", stripped=False):
        waits = {"Error": error} | ({} if error else {"WaitingFor": [f"op-{call}"]})
        operations = None if error or stripped else [snapshot(call, status, state, kind)]
        self.item(
            "tool_call_status", {"TurnID": self.made_in[call], "CallID": call, "Status": waits}, operations
        )

    def checkpoint(self, call, status, state=None):
        self.lines.append(
            {"type": "operation", "data": {"Operation": snapshot(call, status, state, "shell")}}
        )

    def text(self):
        return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in self.lines)


def snapshot(call, status, state, kind):
    return {"ID": f"op-{call}", "Type": kind, "Version": 3, "Status": status, "State": state}


def bash(call, command):
    return call, "Bash", json.dumps({"command": command})


def ran(out, err="", code=0):
    return {"Phase": "done", "Result": {"Out": out, "Err": err, "ExitCode": code}}


def random_log(seed):
    """Anything in any order that the format allows."""
    chance, log, running, asked = random.Random(seed), GoLog(), [], False
    for n in range(chance.randrange(60)):
        step = chance.choice(["say", "turn", "turn", "respond", "respond", "respond", "end", "end", "rare"])
        if step == "say":
            log.say(chance.choice([f"message {n}", "same", " ", {"n": n}]))
        elif step == "turn":
            log.turn(asked := chance.choice(["regular"] * 4 + ["compaction"]))
        elif step == "respond" and asked:
            count = chance.randrange(4) if asked == "regular" else 0
            calls = [(f"call {n}.{k}", "Bash", chance.choice(["{}", "", "[1"])) for k in range(count)]
            stop = chance.choice(["complete"] * 5 + ["max_output_tokens", "refused", ""])
            log.respond(chance.choice(["", f"reply {n}"]), calls, stop, tokens=n * 3000)
            asked = False
            for call, *_ in calls[: chance.choice([9, 9, 9, 1])]:
                refused = chance.random() < 0.2
                log.status(call, error="bad" * refused, stripped=chance.random() < 0.1)
                running += [] if refused else [call]
        elif step == "end" and running:
            call = running.pop(chance.randrange(len(running)))
            ending = chance.choice(["completed", "failed", "canceled", "canceling"])
            chance.choice([log.status, log.status, log.checkpoint])(
                call, ending, ran(chance.choice(["", call]))
            )
        elif step == "rare" and chance.random() < 0.2:
            log.item("fork", {"ParentID": "parent"})
            running, asked = [], False
        elif step == "rare":
            mode = chance.choice(["hard", "when_idle", "heartbeat", "settings"])
            log.say({"Mode": mode, "Reason": "why", "Parameters": {"Model": f"m{n}"}}, "control")
    return log
