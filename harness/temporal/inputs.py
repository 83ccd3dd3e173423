"""Inputs wait in the store, as blobs of their session, while Temporal carries their hash."""

import json

from attrs import evolve

from harness.actors.blobs import stored
from harness.errors import StorageError
from harness.host.supervisor import Order, parent_of
from harness.protocols import Store
from harness.records.codec import decode, encode
from harness.records.inputs import Input, Message
from harness.temporal.workflow import RESUME


async def deposit(store: Store, session_id: str, item: Input) -> str:
    if isinstance(message := item.payload, Message):
        item = Input(item.id, evolve(message, content=await stored(store, session_id, message.content)))
    else:
        await parent_of(store, session_id)  # Raises `SessionNotFound`, before a blob is left behind.
    return await store.put_blob(session_id, json.dumps(encode(item)).encode())


async def fetch(store: Store, session_id: str, blob: str) -> Order:
    if blob == RESUME:
        return "resume"
    try:
        return decode(json.loads(await store.get_blob(session_id, blob)), Input)
    except StorageError as error:
        raise StorageError(
            f"a worker cannot read the input, and must share the sender's store: {error}"
        ) from error
