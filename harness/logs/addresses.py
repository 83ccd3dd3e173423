"""Where to find a session on its store's relay. `letters` has what is said there."""

import hashlib
import secrets


def session_address(session_id: str) -> str:
    return hashlib.sha256(session_id.encode()).hexdigest()[:32]


def new_address() -> str:
    return secrets.token_hex(16)
