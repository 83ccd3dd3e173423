"""Where to find a session on its store's relay. `letters` has what is said there."""

import hashlib
import secrets

from harness.protocols import Relay, Store


def relay_of(store: Store) -> Relay | None:
    relay = getattr(store, "relay", None)
    return relay if hasattr(relay, "listen") and hasattr(relay, "post") else None


def session_address(session_id: str) -> str:
    return hashlib.sha256(session_id.encode()).hexdigest()[:32]


def new_address() -> str:
    return secrets.token_hex(16)
