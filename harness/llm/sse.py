"""A size-limited parser of server-sent events. Splits bytes, so U+2028 and U+0085 do not end a line."""

MAX_EVENT_BYTES = 16 * 2**20


class TooLarge(Exception):
    """An event or a reply exceeds its size limit."""


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that `chunk` completes. Raises `TooLarge` past the limit."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for line in chunk.splitlines(keepends=True):
            if not line.endswith((b"\n", b"\r")):
                self._line += line
                break
            if self._line:
                line = bytes(self._line + line)
                self._line.clear()
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data += line.partition(b":")[2].rstrip(b"\r\n") + b"\n"
            elif line[0] in b"\r\n":
                if data := self._data.strip():
                    events.append(bytes(data))
                self._data.clear()
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise TooLarge(f"an event is larger than {MAX_EVENT_BYTES // 2**20} MiB")
        return events
