"""The text that `harness cost` prints, made from its JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from harness.cli.terminal import printable

Json: TypeAlias = Mapping[str, Any]

WIDTH, MOST_LOGS, SMALLEST_SHARE = 100, 5, 0.005
PROGRAMS = {"claude-code": "Claude Code", "codex": "Codex", "pi": "Pi", "harness": "harness"}
TOKENS = {
    "cached": "Cache reads",
    "cache_write": "Cache writes",
    "input": "Other input",
    "output": "Output",
    "reasoning": "Reasoning",
}
CAUSES = {
    "first prompt": "Instructions, tools and first message",
    "output": "Writing replies",
    "replies": "Rereading replies",
    "user": "Later messages",
    "shell results": "Results of commands",
    "read results": "Results of reading files",
    "search results": "Results of searches",
    "edit results": "Results of edits",
    "web results": "Results from the web",
    "subagent results": "Subagents' answers",
    "question results": "Answers to questions",
    "mcp results": "Results of MCP tools",
    "other results": "Results of other tools",
}
POLICIES = {
    "blocking": "blocking: a plain loop",
    "default": "default: held open, as in a chat",
    "default-run": "default-run: closed at each rest",
    "economy": "economy",
}
SKIPPED = {
    "copied_requests": "copied request",
    "unknown_records": "unknown record",
    "damaged_records": "damaged record",
    "torn_lines": "torn last line",
    "other_files": "unrecognised file",
}


def text(results: Json) -> str:
    recorded, logs = results["recorded"], results["logs"]
    total = recorded["dollars"]
    programs = ", ".join(PROGRAMS[name] for name, _ in Counter(log["program"] for log in logs).most_common())
    sections = [
        f"{_some(len(logs), 'log')} ({programs}): {_some(recorded['requests'], 'request')}, {_cost(recorded)}"
    ]

    def spending(name: str, spend: Json) -> list[str]:
        counts = (f"{spend[key]:,}" for key in ("requests", "input_tokens", "cached_tokens", "output_tokens"))
        return [name, *counts, _cost(spend)]

    def share(dollars: float) -> list[str]:
        return [_dollars(dollars), f"{dollars / total:.0%}"]

    columns = ["Requests", "Input", "Cached", "Output", "Cost"]
    if recorded["requests"]:
        rows = [spending(*each) for each in recorded["by_model"].items()]
        rows += [spending("In all", recorded)] if len(rows) > 1 else []
        if recorded["subagents"]["requests"]:
            rows.append(spending("Of which subagents", recorded["subagents"]))
        sections.append(_table(["Model", *columns], rows))
    if total:
        spent = ((label, recorded["by_token"].get(name)) for name, label in TOKENS.items())
        sections.append(_table(["Kind of token", "Cost", "Share"], ([a, *share(b)] for a, b in spent if b)))
        causes = recorded["by_cause"]
        large = {name: dollars for name, dollars in causes.items() if dollars >= total * SMALLEST_SHARE}
        rows = [[CAUSES.get(name, name.capitalize()), *share(dollars)] for name, dollars in large.items()]
        rows += (
            [["The rest", *share(rest)]] if (rest := sum(causes[n] for n in causes if n not in large)) else []
        )
        sections.append(_table(["Where the money went (estimate)", "Cost", "Share"], rows))
    if total and len(logs) > 1:
        rows = [spending(_shortened(log["name"]), log) for log in logs[:MOST_LOGS] if log["requests"]]
        sections.append(_table(["Dearest logs", *columns], rows))
    if results["estimate"]:
        sections.append(_policies(results["estimate"]))
    wrapped = (textwrap.fill(f"- {note}", WIDTH, subsequent_indent="  ") for note in results["notes"])
    return "\n\n".join([*sections, "\n".join(wrapped)])


def _policies(estimate: Json) -> str:
    recorded, policies, models = estimate["recorded"], estimate["policies"], estimate["models"]

    def row(label: str, each: Json) -> list[str]:
        bases = (recorded["dollars"], policies["blocking"]["dollars"])
        shares = (f"{each['dollars'] / base:.2f}" if base else "" for base in bases)
        recalls = _dollars(each["spent_on"].get("recall", 0)) if "spent_on" in each else ""
        return [label, f"{each['requests']:,}", _dollars(each["dollars"]), recalls, *shares]

    rows = [row("As logged", recorded), *(row(POLICIES[name], each) for name, each in policies.items())]
    model = models[0] if len(models) == 1 else "each log's own model"
    table = _table(["Policy", "Requests", "Cost", "On recalls", "/ logged", "/ blocking"], rows)
    return f"The same work on {model}, at today's prices (estimate)\n{table}"


def notes(results: Json, changes: Json, *, replaying: bool) -> Iterator[str]:
    recorded, estimate, missing, skipped = (
        results[n] for n in ("recorded", "estimate", "missing", "skipped")
    )
    yield (
        "Tokens are as logged. Costs are the log's own or else list prices, whatever a subscription charged."
    )
    if count := recorded["unpriced_requests"]:
        yield f"The cost leaves out {_some(count, 'request')} to models that have no price."
    if count := missing["unreported_requests"]:
        yield f"The cost leaves out {_some(count, 'request')} with no logged usage, such as summaries."
    if dollars := missing["summary_dollars"]:
        yield f"By their size, Claude Code's summaries cost at least {_dollars(dollars)} more."
    if count := missing["subagent_logs"]:
        yield f"The cost leaves out {_some(count, 'subagent')} whose log was not among these."
    if count := missing["unfinished_replies"]:
        more = _dollars(missing["unfinished_dollars"])
        yield (
            f"The output of {_some(count, 'request')} was logged before it had been counted, and cost about "
            f"{more} more. Only the replay's table includes that."
        )
    if count := missing["premium_requests"]:
        yield f"{_some(count, 'request')} used a faster tier, which costs more than is shown."
    if estimate:
        yield (
            "The replay repeats the logs' sizes and times with a scripted model and a cache that "
            "never fails, so `blocking` is the like-for-like baseline. Recalls are charged. Whether a "
            "smaller context changes the work, or its success, is not measured."
        )
        if (count := recorded["requests"] - estimate["recorded"]["requests"]) > 0:
            yield (
                f"The replay leaves out {_some(count, 'request')}: those of tools, of models that are not in "
                "the price list (see --model), and any that failed to replay."
            )
        if estimate["sampled"]:
            replayed, every = estimate["replayed_requests"], estimate["recorded"]["requests"]
            yield f"{replayed:,} of {every:,} requests were replayed, and scaled up. --replay N takes more."
        if changes:
            yield f"Here default has {', '.join(f'{name}={value}' for name, value in changes.items())}."
    if count := skipped["unreplayable_requests"]:
        yield f"{_some(count, 'request')} could not be replayed within the model's window or a budget."
    elif replaying and recorded["requests"] and not estimate:
        yield "Nothing was replayed. To replay on a model that has a price, name it with --model."
    if found := [_some(skipped[name], label) for name, label in SKIPPED.items() if skipped[name]]:
        yield f"Skipped: {', '.join(found)}."


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _dollars(dollars: float) -> str:
    return f"${dollars:,.{4 if 0 < dollars < 0.01 else 2}f}"


def _cost(spend: Json) -> str:
    if spend["unpriced_requests"]:
        return f"over {_dollars(spend['dollars'])}" if spend["dollars"] else "no price"
    return _dollars(spend["dollars"])


def _shortened(name: str, width: int = 48) -> str:
    name = printable(" ".join(name.split()))
    return name if len(name) <= width else f"...{name[3 - width :]}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines
    )
