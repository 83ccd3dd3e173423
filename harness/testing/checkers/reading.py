"""The guarantees that the model, and a reader of events, miss nothing."""

from collections.abc import Iterator

from harness.records.content import Document, Text, text_of
from harness.records.inputs import Input, Message
from harness.records.log import ModelResponse, Turn
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Followed


def readers_miss_nothing(evidence: Evidence) -> Iterator[str]:
    """A reader gets each record once and in order, and each progress report before the call's result."""
    for reader in evidence.seen(Followed):
        heard = [(event.seq, event.record) for event in reader.events if event.seq]
        if heard != evidence.records[: len(heard)]:
            yield "a reader's events are not the log's records"
        reported = {event.call for event in reader.events if event.type == "progress"}
        for call in reader.started:
            if call not in reported:
                yield f"a reader missed the progress of call {call}"


def history_is_read(evidence: Evidence) -> Iterator[str]:
    """Before it first replies, the model is shown all of a history, unless a request for it has failed."""
    inputs = [each.payload for _, each in evidence.logged(Input) if isinstance(each.payload, Message)]
    unread = {each.text for message in inputs for each in message.history if each.text}
    responses = {each.turn: each for _, each in evidence.logged(ModelResponse)}
    for replayed in evidence.replayed_requests if unread and not evidence.builder else ():
        if not (response := responses.get(replayed.turn.id)) or response.stop == "interrupted":
            continue
        if replayed.turn.summarise and response.content != (Text(text_of(response.content)),):
            return
        if response.stop != "end":
            return
        unread -= {item.text for item in replayed.request.items}
        if not replayed.turn.summarise:
            if unread:
                yield f"the model never reads {min(unread)[:32]!r} of the history"
            return


def documents_are_read(evidence: Evidence) -> Iterator[str]:
    """Until the model has replied to the newest message, each regular request holds its documents."""
    requests = {each.seq: each for each in evidence.replayed_requests if not each.turn.summarise}
    unread: set[Document] = set()
    sent = None
    for seq, record in evidence.records:
        match record:
            case Input(payload=Message(content=content)):
                unread, sent = {part for part in content if isinstance(part, Document)}, None
            case ModelResponse(answered=True) if record.turn == sent:
                unread = set()
            case Turn() if unread and seq in requests and not evidence.builder:
                sent = record.id
                held = [part for item in requests[seq].request.items for part in item.content]
                yield from (
                    f"turn {sent} lacks the document {each.name}" for each in unread if each not in held
                )
