"""Images go to the store before the record that names them."""

from attrs import evolve

from harness.protocols import Image, Part, Store


async def stored(store: Store, session_id: str, content: tuple[Part, ...]) -> tuple[Part, ...]:
    parts = []
    for part in content:
        if isinstance(part, Image) and part.data is not None:
            sha256 = await store.put_blob(session_id, part.data)
            part = evolve(part, sha256=sha256, size=len(part.data), data=None)
        parts.append(part)
    return tuple(parts)
