"""Many logs together. Each request counts once, however many logs have a copy of it."""

from collections import Counter
from typing import Any

from attrs import asdict, define, evolve, field

from harness.cost.entries import Entry, Log
from harness.cost.estimate import Estimate
from harness.cost.ledger import Ledger, Spend
from harness.cost.sample import digest
from harness.records.usage import Usage


@define
class Survey:
    ledger: Ledger = field(factory=Ledger)
    logs: list[tuple[str, str, Spend]] = field(factory=list)
    """Each log's name, program and spending."""
    skipped: Counter[str] = field(factory=Counter)
    _seen: set[int] = field(factory=set)
    _unreported: set[int] = field(factory=set)
    _partial: set[int] = field(factory=set)
    """The requests in `_seen` of which only a part was reported."""
    _sums: Counter[tuple[bool, Usage]] = field(factory=Counter)
    """The sums of Pi's tools (`True`) and of its logs (`False`) that have not met their equal."""
    _agents: set[str] = field(factory=set)
    _spawned: set[str] = field(factory=set)

    def add(self, name: str, log: Log) -> None:
        """Add a log, and mark as copied the entries that an earlier one had."""
        for entry in log.entries:
            key = digest(entry.key)
            entry.copied = entry.copied or key in self._seen
            if not entry.copied:
                self._seen.add(key)
            if entry.key in log.unreported:
                self._partial.add(key)
        if log.program == "pi":
            self._pair_subagents([entry for entry in log.entries if not entry.copied])
        self.skipped["copied_requests"] += sum(entry.copied for entry in log.entries)
        self.logs.append((name, log.program, self.ledger.add(log)))
        self.skipped.update(unknown_records=log.unknown, damaged_records=log.damaged, torn_lines=log.torn)
        self._unreported.update(map(digest, log.unreported))
        self._agents |= log.agents
        self._spawned |= log.spawned

    def _pair_subagents(self, entries: list[Entry]) -> None:
        """Pi does not link a tool's usage to its subagent's log. Equal counts of every kind of token do."""
        tools = [(True, [entry]) for entry in entries if entry.by_tool]
        whole = [(False, entries)] if len(tools) < len(entries) else []
        for by_tool, parts in tools + whole:
            usage = sum((entry.usage for entry in parts), Usage())
            usage = evolve(usage, output=usage.output + usage.reasoning, reasoning=0)
            if self._sums[not by_tool, usage]:
                self._sums[not by_tool, usage] -= 1
                for entry in parts:
                    entry.copied = True
            else:
                self._sums[by_tool, usage] += 1

    def to_json(self, estimate: Estimate | None, other_files: int) -> dict[str, Any]:
        ledger = self.ledger
        counts = ("copied_requests", "unknown_records", "damaged_records", "torn_lines")
        models = sorted(ledger.by_model.items(), key=lambda each: -each[1].dollars)
        logs = sorted(self.logs, key=lambda each: -each[2].dollars)
        return {
            "recorded": {
                **_spend(ledger.total),
                "subagents": _spend(ledger.subagents),
                "by_model": {name: _spend(spend) for name, spend in models},
                "by_token": dict(ledger.by_token),
                "by_cause": dict(sorted(ledger.by_cause.items(), key=lambda each: -each[1])),
            },
            "estimate": _estimate(estimate) if estimate and estimate.policies else None,
            "missing": {
                "unreported_requests": len(self._unreported - (self._seen - self._partial)),
                "summary_dollars": ledger.summary_dollars,
                "subagent_logs": len(self._spawned - self._agents),
                "unfinished_replies": ledger.unfinished,
                "unfinished_dollars": ledger.unfinished_dollars,
                "premium_requests": ledger.premium,
            },
            "skipped": {name: int(self.skipped[name]) for name in counts}
            | {"other_files": other_files, "unreplayable_requests": estimate.failed if estimate else 0},
            "logs": [{"name": name, "program": program, **_spend(spend)} for name, program, spend in logs],
        }


def _spend(spend: Spend) -> dict[str, Any]:
    return {
        "requests": spend.requests,
        "tokens": asdict(spend.usage),
        "input_tokens": spend.usage.prompt,
        "cached_tokens": spend.usage.cached,
        "output_tokens": spend.usage.output + spend.usage.reasoning,
        "dollars": spend.dollars,
        "unpriced_requests": spend.unpriced,
    }


def _estimate(estimate: Estimate) -> dict[str, Any]:
    policies = {
        name: {"requests": round(each.requests), "dollars": each.dollars, "spent_on": dict(each.spent_on)}
        for name, each in estimate.policies.items()
    }
    return {
        "models": estimate.models,
        "sampled": estimate.sampled,
        "replayed_requests": estimate.replayed,
        "recorded": {"requests": round(estimate.recorded.requests), "dollars": estimate.recorded.dollars},
        "policies": policies,
    }
