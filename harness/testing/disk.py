"""An in-memory disk with fault injection. It uses no threads, and is deterministic for a given seed.

- Reads see the page cache. Only `sync` makes a file's bytes durable, and only `sync_folder` its name.
- Process death releases the locks and keeps the cache. Power loss keeps durable data, and a `Fate` decides
  what happens to the rest. Synced bytes are never damaged.
- A failed sync may mark dirty bytes clean without storing them, as Linux does. Reads still return them until
  the file is next opened, but no later sync saves them.
"""

import errno
import os
from collections.abc import Callable
from itertools import count
from pathlib import Path
from random import Random
from typing import Literal, TypeAlias, TypeVar, get_args

import trio
from attrs import define, field, frozen

T = TypeVar("T")

Fault: TypeAlias = Literal["error", "full", "kill", "power"]
"""EIO, ENOSPC, process death or power loss, instead of the call. A write is first partly applied."""
Fate: TypeAlias = Literal["lost", "kept", "torn", "garbled"]
"""What power loss does to unsynced bytes. "torn" and "garbled" also lose unsynced names at random."""


class Crashed(BaseException):
    """The simulated process has died. A `BaseException`, so that `except Exception` cannot catch it."""


@frozen
class DiskCall:
    """An I/O call that a `SimulatedDisk` is about to perform, as passed to its hook."""

    number: int
    """The call's position, counted from 1 and across crashes."""
    name: str
    """The name of the `Disk` method."""
    path: Path
    data: bytes = b""
    """The bytes of a `write`."""


@define(eq=False)
class _File:
    data: bytearray = field(factory=bytearray)
    synced: bytearray = field(factory=bytearray)
    clean: int = 0
    """No byte before this has changed since the last sync."""
    dropped: list[tuple[int, int]] = field(factory=list)
    locked: bool = False
    changed: int = 0
    """The number of the call that last changed the file. A power loss keeps it, whatever the bytes' fate."""

    @property
    def stamp(self) -> str:
        return f"{len(self.data)}.{self.changed}"

    def truncate(self, size: int) -> None:
        self.data[size:] = b""
        self.data += bytes(size - len(self.data))
        self.clean = min(self.clean, size)
        self.dropped = [(start, min(end, size)) for start, end in self.dropped if start < size]

    def stored(self, start: int) -> bytearray:
        """Return the bytes from `start` on, as a sync would store them."""
        tail = self.data[start:]
        for first, end in self.dropped:
            if (first := max(first, start)) < end:
                tail[first - start : end - start] = bytes(end - first)
        return tail

    def sync(self) -> None:
        self.synced[self.clean :] = self.stored(self.clean)
        self.clean = len(self.data)

    def lose_power(self, fate: Fate, random: Random) -> None:
        tail = self.stored(self.clean)
        if fate == "torn":
            del tail[random.randint(0, len(tail)) :]
        elif fate == "garbled" and tail:
            start = random.randrange(len(tail))
            size = random.randint(1, len(tail) - start)
            tail[start : start + size] = random.choice([bytes(size), random.randbytes(size)])
        if fate != "lost":
            self.synced[self.clean :] = tail
        self.data, self.clean, self.dropped = self.synced.copy(), len(self.synced), []


@define(eq=False)
class _Directory:
    names: "dict[str, _Node | None]" = field(factory=dict)
    synced: "dict[str, _Node | None]" = field(factory=dict)
    changes: "list[dict[str, _Node | None]]" = field(factory=list)
    """The changes since the last sync. Each is atomic, and `None` removes a name."""

    def change(self, names: "dict[str, _Node | None]") -> None:
        self.names |= names
        self.changes.append(names)

    def sync(self) -> None:
        self.synced, self.changes = self.names.copy(), []

    def lose_power(self, fate: Fate, random: Random) -> None:
        for change in self.changes:
            if fate == "kept" or (fate != "lost" and random.random() < 0.5):
                self.synced |= change
        self.names, self.changes = self.synced.copy(), []
        for node in filter(None, self.names.values()):
            node.lose_power(fate, random)


_Node: TypeAlias = _File | _Directory
_N = TypeVar("_N", _File, _Directory)


class SimulatedDisk:
    """An in-memory `Disk` that can fail, for use as `FileStore(path, disk=...)`.

    The disk outlives the simulated processes that use it. Its I/O methods raise `OSError` as a real disk
    would, and `Crashed` after a crash. `hook`, `latency` and `fate` are also attributes, and may be changed.

    Args:
        seed: Seeds every random choice.
        hook: Called with a `DiskCall` before each I/O call. Returns `None` to proceed, or a fault: "error"
            (EIO), "full" (ENOSPC), "kill" (process death) or "power" (power loss).
        latency: Seconds that each `run` takes, on Trio's clock.
        fate: What a power loss does to unsynced bytes: "lost", "kept", "torn" or "garbled". By default, each
            power loss chooses at random.

    Attributes:
        calls: The number of I/O calls so far.
        crashed: Whether the disk is waiting for `restart`.
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        hook: Callable[[DiskCall], Fault | None] | None = None,
        latency: float = 0,
        fate: Fate | None = None,
    ) -> None:
        self.hook, self.latency, self.fate = hook, latency, fate
        self.calls = 0
        self.crashed = False
        self._boots = 0
        self._random = Random(seed)
        self._root = _Directory()
        self._handles: dict[int, tuple[Path, _File]] = {}
        self._numbers = count(3)

    def crash(self, *, power: bool = False) -> None:
        """Simulate process death, or with `power` a power loss. I/O raises `Crashed` until `restart`."""
        self.crashed = True
        while self._handles:
            self._handles.popitem()[1][1].locked = False
        if power:
            self._boots += 1
            self._root.lose_power(self.fate or self._random.choice(get_args(Fate)), self._random)

    def restart(self) -> None:
        """Accept I/O from a new process. Every task of the crashed process must have ended."""
        self.crashed = False

    def durable(self, path: Path) -> bytes | None:
        """Return a file's synced contents, or `None` if its name is not durable. Does not call the hook."""
        return self._peek(path, synced=True)

    def cached(self, path: Path) -> bytes | None:
        """Return a file's contents as a read would, or `None` if it is missing. Does not call the hook."""
        return self._peek(path, synced=False)

    async def run(self, work: Callable[[], T]) -> T:
        """Wait for `latency`, then return `work()`. Cancellation is delivered only before the wait."""
        await trio.lowlevel.checkpoint()
        if self.latency:
            with trio.CancelScope(shield=True):
                await trio.sleep(self.latency)
        result = work()
        await trio.lowlevel.cancel_shielded_checkpoint()
        if self.crashed:
            raise Crashed
        return result

    def open(self, path: Path, *, create: bool) -> int:
        """Open and lock a file for appending, and return a handle. Raises `BlockingIOError` if locked."""
        self._maybe_fail("open", path)
        folder = self._find(path.parent, _Directory)
        if create and not folder.names.get(path.name):
            folder.change({path.name: _File()})
        file = self._find(path, _File)
        if file.locked:
            raise _error(errno.EAGAIN)
        if file.dropped:
            file.data, file.dropped = file.stored(0), []
        file.locked = True
        self._handles[handle := next(self._numbers)] = path, file
        return handle

    def write(self, handle: int, data: bytes) -> None:
        """Append bytes to the cached file. A fault leaves a random prefix of them written."""
        path, file = self._opened(handle)
        fault = self._run_hook("write", path, data)
        file.changed = self.calls if data else file.changed
        if fault:
            file.data += data[: self._random.randint(0, len(data))]
            raise self._inject(fault)
        file.data += data

    def truncate(self, handle: int, size: int) -> None:
        """Set the cached file's size, padding with zeros if it grows."""
        path, file = self._opened(handle)
        self._maybe_fail("truncate", path)
        file.changed = self.calls
        file.truncate(size)

    def sync(self, handle: int) -> None:
        """Make the file's contents durable. A failed sync may lose the unsynced bytes permanently."""
        path, file = self._opened(handle)
        if fault := self._run_hook("sync", path):
            if fault in ("error", "full") and self._random.random() < 0.5:
                file.dropped.append((file.clean, len(file.data)))
            raise self._inject(fault)
        file.sync()

    def close(self, handle: int) -> None:
        """Close a handle and release its lock, even if the call fails."""
        path, file = self._opened(handle)
        del self._handles[handle]  # As in POSIX, a close that fails has still closed.
        file.locked = False
        self._maybe_fail("close", path)

    def read(self, path: Path, offset: int, size: int) -> bytes:
        """Return up to `size` cached bytes, starting at `offset`."""
        self._maybe_fail("read", path)
        return bytes(self._find(path, _File).data[offset : offset + size])

    def size(self, path: Path) -> int:
        """Return the cached file's size in bytes."""
        self._maybe_fail("size", path)
        return len(self._find(path, _File).data)

    def rename(self, source: Path, target: Path) -> None:
        """Atomically rename a file within its directory, replacing `target`."""
        self._maybe_fail("rename", target)
        if source.parent != target.parent:
            raise _error(errno.EXDEV)
        file = self._find(source, _File)
        self._find(source.parent, _Directory).change({source.name: None, target.name: file})
        for handle, (_, opened) in self._handles.items():
            if opened is file:
                self._handles[handle] = target, file

    def remove(self, path: Path) -> None:
        """Remove a file or a directory tree, if it exists."""
        self._maybe_fail("remove", path)
        if self._walk(path):
            self._find(path.parent, _Directory).change({path.name: None})

    def make_folder(self, path: Path) -> None:
        """Durably create a directory and any missing parents."""
        self._maybe_fail("make_folder", path)
        for step in (*reversed(path.parents), path):
            if not self._walk(step):
                parent = self._find(step.parent, _Directory)
                parent.change({step.name: _Directory()})
                parent.sync()

    def list_folder(self, path: Path) -> list[str]:
        """Return the sorted names in a directory."""
        self._maybe_fail("list_folder", path)
        return sorted(name for name, node in self._find(path, _Directory).names.items() if node)

    def sync_folder(self, path: Path) -> None:
        """Make a directory's entries durable."""
        self._maybe_fail("sync_folder", path)
        self._find(path, _Directory).sync()

    def stamp(self, path: Path) -> str:
        """Return a word that changes whenever the file is changed or replaced."""
        self._maybe_fail("stamp", path)
        return self._find(path, _File).stamp

    def stamps(self, folder: Path, suffix: str) -> dict[str, str]:
        """Return the stamps of the files with this suffix, by their names without it."""
        self._maybe_fail("list_folder", folder)
        return {
            name.removesuffix(suffix): node.stamp
            for name, node in self._find(folder, _Directory).names.items()
            if isinstance(node, _File) and name.endswith(suffix)
        }

    def boot(self) -> str:
        """Return a word that changes with each power loss."""
        return str(self._boots)

    def jot(self, path: Path, data: bytes) -> None:
        """Append to a file with no lock, creating it and its directory. A fault leaves a random prefix."""
        fault = self._run_hook("jot", path, data)
        for step, kind in ((path.parent, _Directory), (path, _File)):
            if not self._walk(step):
                self._find(step.parent, _Directory).change({step.name: kind()})
        self._find(path, _File).data += data[: self._random.randint(0, len(data))] if fault else data
        if fault:
            raise self._inject(fault)

    def _run_hook(self, name: str, path: Path, data: bytes = b"") -> Fault | None:
        fault = None
        if not self.crashed:
            self.calls += 1
            fault = self.hook(DiskCall(self.calls, name, path, data)) if self.hook else None
        if self.crashed:  # The hook may have called `crash` itself.
            raise Crashed
        return fault

    def _maybe_fail(self, name: str, path: Path) -> None:
        if fault := self._run_hook(name, path):
            raise self._inject(fault)

    def _inject(self, fault: Fault) -> BaseException:
        if fault in ("kill", "power"):
            self.crash(power=fault == "power")
            return Crashed()
        return _error({"error": errno.EIO, "full": errno.ENOSPC}[fault])

    def _opened(self, handle: int) -> tuple[Path, _File]:
        if handle not in self._handles:
            raise Crashed if self.crashed else _error(errno.EBADF)
        return self._handles[handle]

    def _walk(self, path: Path, *, synced: bool = False) -> _Node | None:
        node: _Node | None = self._root
        for name in path.parts[1:]:
            if not isinstance(node, _Directory):
                return None
            node = (node.synced if synced else node.names).get(name)
        return node

    def _find(self, path: Path, kind: type[_N]) -> _N:
        node = self._walk(path)
        if node is None and any(isinstance(self._walk(each), _File) for each in path.parents):
            raise _error(errno.ENOTDIR)
        if not isinstance(node, kind):
            raise _error(errno.ENOENT if node is None else errno.EISDIR if kind is _File else errno.ENOTDIR)
        return node

    def _peek(self, path: Path, *, synced: bool) -> bytes | None:
        file = self._walk(path, synced=synced)
        return bytes(file.synced if synced else file.data) if isinstance(file, _File) else None


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
