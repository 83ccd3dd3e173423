"""The guarantee about what leaves the context."""

import re
from collections.abc import Iterator

from harness.core.recall import OPERATION
from harness.records.content import text_of
from harness.records.log import Compaction, Masking, ModelResponse, ToolCallStatus
from harness.records.operations import Operation
from harness.records.requests import ResultItem
from harness.testing.checkers.evidence import ENDINGS, Evidence

_RECALLED = re.compile(r'<tool_output recalled="(c\d+)"[^\n]*\n(.*)\n</tool_output>', re.DOTALL)
_FIXED = ("[harness]", "<tool_output")


def nothing_forgotten(evidence: Evidence) -> Iterator[str]:
    yield from _only_results_are_masked(evidence)
    yield from _recall_is_true(evidence)
    last = None
    for seq, record in evidence.records:
        if isinstance(record, ModelResponse):
            last = record
        # Earlier releases accepted a summary that was cut, so a stored log may hold one.
        elif isinstance(record, Compaction) and evidence.observations and last and last.stop != "end":
            yield f"record {seq}: a summary that ended in {last.stop} was accepted"


def _only_results_are_masked(evidence: Evidence) -> Iterator[str]:
    by_seq = {each.seq: each for each in evidence.replayed_requests if not each.turn.summarise}
    before = None
    for seq, record in evidence.records if not evidence.builder else ():
        before = None if isinstance(record, Compaction) else by_seq.get(seq, before)
        if isinstance(record, Masking) and before:
            for index in record.items:
                if index >= before.size:
                    yield f"record {seq}: item {index} was masked before the model had read it"
                elif not isinstance(item := before.prefix[index], ResultItem) and not item.text.startswith(
                    _FIXED
                ):
                    yield f"record {seq}: item {index} was masked, and is no result"


def _recall_is_true(evidence: Evidence) -> Iterator[str]:
    recalls = {each.id for _, each in evidence.logged(Operation) if each.type == OPERATION}
    statuses = (each for _, each in evidence.logged(ToolCallStatus) if each.status in ENDINGS)
    results = {each.call: text_of(each.content) for each in statuses}
    for call in sorted(recalls & results.keys()):
        found = _RECALLED.match(results[call])
        if not found or " bytes left out]" in found[2]:
            continue
        if _unescaped(found[2]) not in _unescaped(results.get(found[1], "")):
            yield f"call {call} recalled a text that call {found[1]} did not return"


def _unescaped(text: str) -> str:
    return text.replace("&lt;", "<").replace("&#91;", "[")
