"""Inputs wait in the store, as blobs of their session, while Temporal carries their hash."""

import json

from harness.errors import StorageError
from harness.logs.locking import store_message
from harness.logs.queries import parent_of
from harness.methods import Submission
from harness.protocols import Store
from harness.records.codec import decode, encode
from harness.records.inputs import Input, Message
from harness.util.sources import SystemSources


async def deposit(store: Store, session_id: str, submission: Submission) -> str:
    if isinstance(payload := submission.payload, Message):
        payload = await store_message(store, session_id, payload)
    else:
        await parent_of(store, session_id)  # Raises `SessionNotFound` before a blob is left behind.
    item = Input(submission.input_id or SystemSources().new_id(), payload)
    return await store.put_blob(session_id, json.dumps(encode(item)).encode())


async def fetch(store: Store, session_id: str, blob: str) -> Submission:
    try:
        item = decode(json.loads(await store.get_blob(session_id, blob)), Input)
    except StorageError as error:
        raise StorageError(
            f"a worker cannot read the input, and must share the sender's store: {error}"
        ) from error
    return Submission(item.payload, item.id)
