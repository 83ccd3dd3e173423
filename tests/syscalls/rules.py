"""What must be durable before each system call that makes a promise, or that cannot be undone."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tests.syscalls.durability import Durability
from tests.syscalls.tracing import Call


class Judge:
    """Judges a trace. `checked` counts the uses of each rule, so that none can pass by never coming up."""

    def __init__(self, root: Path, calls: list[Call]) -> None:
        self.root, self.sessions, self.operations = root, root / "home/sessions", root / "home/operations"
        self.disk = Durability()
        self.checked: Counter[str] = Counter()
        self.breaches: list[str] = []
        self._claims: dict[Path, Path] = {}
        """The claim on each staged file."""
        moments = [(call.began, False, call) for call in calls] + [(call.ended, True, call) for call in calls]
        for _, ended, call in sorted(moments, key=lambda moment: moment[:2]):
            if ended:
                self.disk.apply(call)
                continue
            for rule, problem in self._before(call):
                self.checked[rule] += 1
                if problem:
                    self.breaches.append(f"{rule}: at line {call.began + 1} of the trace, {problem}")

    def _before(self, call: Call) -> Iterator[tuple[str, str | None]]:
        file = call.arguments[0]
        if call.name == "write" and file == self.root / "promises":
            yield from self._promise(**json.loads(call.arguments[1]))
        elif call.name == "write" and file.parent == self.sessions:
            yield from self._logging(file, call.arguments[1])
        elif call.name == "ftruncate" and file.suffix == ".jsonl":
            if (tail := self.disk.cached(file)[int(call.flags.strip(", ")) :]).endswith(b"torn"):
                kept = tail in self.disk.durable(file.with_suffix(".torn"))
                yield "a torn tail is cut", None if kept else "its copy is not durable"
        elif call.name.startswith("open") and (path := call.paths()[0]).suffix == ".ran":
            yield "a command starts", self._lacks("s", {"id": path.stem, "status": "awaiting"})
        elif call.name.startswith("rename"):
            yield from self._renaming(*call.paths())
        elif call.name.startswith("symlink"):
            yield from self._linking(*call.paths())
        elif call.name.startswith(("unlink", "rmdir")):
            yield from self._removing(*call.paths())

    def _promise(self, rule: str, session="s", record=None, settled=()):
        if record:
            yield rule, self._lacks(session, record)
        for path in settled:
            yield rule, self.disk.unsynced(Path(path))

    def _logging(self, log: Path, lines: bytes):
        if log.suffix == ".jsonl" and self.disk.cached(log):  # Only the scenario writes a log in one piece.
            yield from (("a log names a blob", self._unsynced_blob(log, each)) for each in _hashes(lines))
            for name in re.findall(rb'"Saved ([\w/.]+)\.', lines):
                yield (
                    "a log says that a file is saved",
                    self.disk.unsynced(self.root / "work" / name.decode()),
                )

    def _renaming(self, source: Path, target: Path):
        in_store = target.suffix == ".jsonl" or target.parent.suffix == ".blobs"
        if in_store or target.is_relative_to(self.root / "work"):
            yield "a file gets its name", "its content is not synced" * self.disk.unsynced_content(source)
        if target.suffix == ".jsonl":
            for sha256 in _hashes(self.disk.cached(source)):
                yield "a new log names a blob", self._unsynced_blob(target, sha256)
        if source in self._claims and target.name == "kept.txt" and self.disk.exists(target):
            folder = self._claims[source].parent
            copy = self.disk.durable(self.operations / ".replaced" / folder.parent.name / folder.name)
            yield (
                "a file is replaced",
                None if self.disk.cached(target) in copy else "its copy is not durable",
            )

    def _linking(self, content: Path, link: Path):
        if link.name == "claim" and link.is_relative_to(self.operations):
            yield "work is claimed", self._lacks("s", {"id": link.parent.name, "status": "awaiting"})
            if content.is_absolute():  # With a claim, a missing staged file means that it was renamed.
                self._claims[content] = link
                yield "a staged file is claimed", self.disk.unsynced(content)

    def _removing(self, path: Path):
        if path in self._claims:
            claim = self._claims[path]
            undone = not (self.disk.exists(claim) or self.disk.unsynced_name(claim) == claim)
            yield "a staged file is dropped", None if undone else "its claim may come back"
        elif path.name in ("output", "status") and path.is_relative_to(self.operations):
            ended = {"call": path.parent.name, "status": "completed"}
            yield "a command's folder is emptied", self._lacks("s", ended)
        elif path.parent.suffix == ".blobs":
            log = path.parent.with_suffix(".jsonl")
            yield (
                "a blob is removed",
                "its log is not empty" if self.disk.cached(log) else self.disk.unsynced(log),
            )
        elif path.suffix == ".jsonl":  # A repeat finds a session's other files only through its log.
            yield "a log is removed", self.disk.unsynced(path.with_suffix(".blobs"))

    def _unsynced_blob(self, log: Path, sha256: str) -> str | None:
        blob = log.with_suffix(".blobs") / sha256
        return self.disk.unsynced(blob) if self.disk.exists(blob) else f"{blob} does not exist"

    def _lacks(self, session: str, wanted: dict) -> str | None:
        log = self.sessions / f"{session}.jsonl"
        for line in self.disk.durable(log).split(b"\n")[1:-1]:
            if any(wanted.items() <= record.items() for record in json.loads(line)["records"]):
                return None
        return f"no record with {wanted} is durable ({self.disk.unsynced(log) or 'none is written'})"


def _hashes(lines: bytes) -> list[str]:
    return [each.decode() for each in re.findall(rb'"sha256":"([0-9a-f]{64})"', lines)]
