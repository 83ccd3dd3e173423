"""Masks secrets in a process's output as it arrives, before any of it is saved or cut.

The fork server loads this file by its path, so it imports nothing from this package.
"""

HARMLESS = 3
"""This many of a secret's first bytes may be shown."""


class Masker:
    """Replaces each secret, in order, however the stream is divided into pieces."""

    def __init__(self, masks: list[tuple[bytes, bytes]]) -> None:
        self.masks = masks
        self.held = [b""] * len(masks)

    @property
    def pending(self) -> bytes:
        """The latest bytes, which are held back since they may be the start of a secret."""
        return b"".join(reversed(self.held))

    def feed(self, data: bytes) -> bytes:
        """Take the next piece, and return the bytes that are now known to be safe."""
        for index, (secret, mask) in enumerate(self.masks):
            *before, last = (self.held[index] + data).split(secret)
            at = max(0, len(last) - len(secret) + 1)
            while (at := last.find(secret[:1], at)) >= 0 and not secret.startswith(last[at:]):
                at += 1
            self.held[index] = last[at:] if at >= 0 else b""
            data = mask.join([*before, last[:at] if at >= 0 else last])
        return data

    def finish(self, *, cut_short: bool) -> bytes:
        """Return the rest. If the process was killed, it may have been in the middle of a secret."""
        rest = self.pending
        if cut_short and len(rest) > HARMLESS:
            return b"[masked]"
        for secret, mask in self.masks:
            rest = rest.replace(secret, mask)
        return rest
