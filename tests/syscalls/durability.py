"""What a power loss would spare after each system call, if the disk keeps only what POSIX promises.

A sync covers the changes that ended before it began, and counts once it has returned. A file's sync does not
cover its name, and a name needs the names of all the folders above it.
"""

from collections import defaultdict
from pathlib import Path

from attrs import define, field

from tests.syscalls.tracing import Call


@define
class _File:
    versions: list[tuple[int, bytes]] = field(factory=lambda: [(-1, b"")])
    """When each change ended, and the whole content after it."""
    synced: int = 0


class Durability:
    def __init__(self) -> None:
        self._files = defaultdict(_File)
        self._named: dict[Path, int] = {}
        """When each name was last made, replaced or removed."""
        self._present: set[Path] = set()

    def apply(self, call: Call) -> None:
        """Take in a call that has returned."""
        file = call.arguments[0]
        match call.name.removesuffix("2").removesuffix("at"):
            case "open":
                (path,) = call.paths()
                if "O_CREAT" in call.flags and path not in self._present:
                    self._name(path, call)
                if "O_TRUNC" in call.flags:
                    self._change(path, call, b"")
            case "mkdir" | "symlink":
                self._name(call.paths()[-1], call)
            case "unlink" | "rmdir":
                self._remove(call.paths()[0], call)
            case "rename":
                source, target = call.paths()
                self._files[target] = self._files[source]
                self._remove(source, call)
                self._name(target, call)
            case "write" | "writev" | "pwrite64" | "pwritev":
                self._change(file, call, self.cached(file) + b"".join(call.arguments[1:])[: call.returned])
            case "ftruncate":
                self._change(file, call, self.cached(file)[: int(call.flags.strip(", "))])
            case "fsync" | "fdatasync":
                self._files[file].synced = max(self._files[file].synced, call.began)

    def exists(self, path: Path) -> bool:
        return path in self._present

    def cached(self, path: Path) -> bytes:
        return self._files[path].versions[-1][1]

    def durable(self, path: Path) -> bytes:
        """The file's content after a power loss. Empty if its name may be lost."""
        file = self._files[path]
        content = [content for at, content in file.versions if at < file.synced][-1]
        return b"" if self.unsynced_name(path) else content

    def unsynced_name(self, path: Path) -> Path | None:
        """The file, or a folder above it, whose making or removal a power loss could undo."""
        for each in (path, *path.parents):
            if self._named.get(each, -1) > self._files[each.parent].synced:
                return each
        return None

    def unsynced_content(self, path: Path) -> bool:
        return self._files[path].versions[-1][0] > self._files[path].synced

    def unsynced(self, path: Path) -> str | None:
        if name := self.unsynced_name(path):
            return f"the name {name} is not synced"
        return f"the content of {path} is not synced" if self.unsynced_content(path) else None

    def _change(self, path: Path, call: Call, content: bytes) -> None:
        self._files[path].versions.append((call.ended, content))

    def _name(self, path: Path, call: Call) -> None:
        self._named[path] = call.ended
        self._present.add(path)

    def _remove(self, path: Path, call: Call) -> None:
        self._named[path] = call.ended
        self._present.discard(path)
        self._files.pop(path, None)
