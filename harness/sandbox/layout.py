"""Which directories a session may write, and which it may not read. Every function here blocks."""

import errno
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from attrs import evolve

from harness.errors import ToolError
from harness.protocols import Job
from harness.records.classes import frozen
from harness.records.sandbox import Sandbox
from harness.sandbox.places import git_directory, package_caches
from harness.util.home import config_directories, home

_SHARED_MEMORY = Path("/dev/shm")


@frozen(kw_only=True)
class Layout:
    """A sandbox for one session. Every path is free of symlinks."""

    workspace: Path
    temporary: Path
    own: tuple[Path, ...]
    """The directories that both the file tools and commands may write."""
    shared: tuple[Path, ...] = ()
    """What only commands may write: the package caches and the repository's `.git`."""
    protected: tuple[Path, ...] = ()
    """The harness's own directories and files, outermost first."""
    links: tuple[Path, ...] = ()
    """The symlinks through which the harness reaches those."""
    operations: Path
    """The protected directory that holds the supervisors' records."""
    network: bool = True
    hidden: tuple[Path, ...] = ()
    """The directories whose files cannot be read. None lies inside another."""
    readable: tuple[Path, ...] = ()
    """Exceptions to `hidden`, beside the writable directories."""
    records: Path | None = None
    """The session's own part of `operations`, where its long outputs are kept."""

    @property
    def writable(self) -> tuple[Path, ...]:
        return (*self.own, *self.shared)

    @property
    def nested(self) -> tuple[Path, ...]:
        """The protected directories that lie inside a writable one."""
        return _nested(self.protected, self.writable)

    @property
    def loose_links(self) -> list[Path]:
        """The links that a command could replace. No backend can hold a symlink in place."""
        return [p for p in self.links if _inside(p, self.writable) and not _inside(p, self.nested)]

    @property
    def pinned(self) -> tuple[Path, ...]:
        """The directories that must keep their names, or a protected one would move with them."""
        return _pinned(self.nested, self.writable)

    @property
    def unhidable(self) -> list[Path]:
        """The hidden directories that lie inside a writable one."""
        return [path for path in self.hidden if _inside(path, self.writable)]

    def all_but_hidden(self) -> list[Path]:
        """What may be read, for a backend that can only grant: everything beside the way to a hidden one."""
        above = {parent for path in self.hidden for parent in path.parents}
        beside = set[Path]()
        for directory in above:
            with suppress(OSError):
                beside.update(directory.iterdir())
        return [*(beside - above - set(self.hidden)), *self._exceptions]

    @property
    def _exceptions(self) -> list[Path]:
        return [*self.readable, *filter(None, [self.records])]

    def check_read(self, target: Path) -> None:
        """Raise `PermissionError` unless a file tool may read `target`, whose symlinks have been resolved."""
        hidden = set(filter(None, map(_identity, self.hidden)))
        shown = set(filter(None, map(_identity, (*self.writable, *self._exceptions))))
        for identity in map(_identity, (target, *target.parents)):
            if identity in hidden:
                raise PermissionError(errno.EACCES, "The sandbox hides it")
            if identity in shown:
                return

    def check_write(self, target: Path) -> None:
        """Raise `ToolError` unless a file tool may write `target`, whose symlinks have been resolved."""
        # Compared by identity, since a file system may ignore letter case.
        parents = {_identity(path) for path in (target, *target.parents)}
        if any(target.is_relative_to(path) or (_identity(path) or path) in parents for path in self.nested):
            raise ToolError(f"Not changed: {target} belongs to the harness, and the sandbox protects it.")
        if _inside(target, self.unhidable):
            raise ToolError(f"Not changed: the sandbox hides {target}.")
        if not _inside(target, self.own):
            raise ToolError(
                f"Not changed: the sandbox allows writes only in {', '.join(map(str, self.own))}, and "
                f"this is {target}. To ask the user to allow it, use Bash with outside set to true."
            )

    def prepare(self) -> None:
        """Create the directories that a rule needs to name. Raises `OSError`."""
        for path in (self.temporary, self.operations, *self.nested):
            if not path.is_file():
                path.mkdir(0o700, parents=True, exist_ok=True)
        found = self.temporary.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            raise PermissionError(f"{self.temporary} is not this user's directory")


def temporary_directory(scope: str) -> Path:
    """Return the path of a session's temporary directory. It is short, since sockets are made in it."""
    return _real(tempfile.gettempdir()) / f"harness-{hashlib.sha256(scope.encode()).hexdigest()[:12]}"


def layout_of(job: Job) -> Layout | None:
    """Return the layout of the job's session, or `None` if the session has no sandbox."""
    session = job.session
    if session.sandbox is None:
        return None
    operations = job.directory.absolute().parent.parent
    layout = layout_for(
        session.sandbox, session.workspace, session.env, session.store, session.scope, operations
    )
    return evolve(layout, records=layout.operations / job.directory.parent.name) if layout.hidden else layout


def layout_for(
    sandbox: Sandbox,
    workspace: Path,
    env: Mapping[str, str],
    store: object,
    scope: str = "",
    operations: Path | None = None,
) -> Layout:
    """Return the layout for the session `scope`. The disk is read once, and the answer then stands."""
    records = [root := home(), root / "sessions", *config_directories()]
    if isinstance(path := getattr(store, "path", None), Path):
        records.append(path)
    base = _layout(sandbox, _real(workspace), tuple(env.items()), tuple(records), operations)
    if sandbox.temporary:
        chosen = workspace / os.path.expanduser(sandbox.temporary)
        temporary = _real(chosen.parent) / chosen.name  # `prepare` refuses a symlink in its place.
    else:
        temporary = temporary_directory(scope)
    return evolve(base, temporary=temporary, own=(*base.own, temporary))


@lru_cache(256)
def _layout(
    sandbox: Sandbox,
    workspace: Path,
    env: tuple[tuple[str, str], ...],
    records: tuple[Path, ...],
    operations: Path | None,
) -> Layout:
    """The part that sessions share. The temporary directory is yet to be set."""
    operations = operations or records[0] / "operations"
    added = [workspace / os.path.expanduser(path) for path in sandbox.writable]
    caches = list(package_caches(dict(env)))
    others = [*caches, *filter(None, [git_directory(workspace)]), _SHARED_MEMORY]
    every = {path: _real(path) for path in (workspace, *added, *others)}
    own = [workspace, *(_real(path) for path in added if not _replaceable(path, every))]
    hidden = {_real(workspace / os.path.expanduser(path)) for path in sandbox.hidden}
    shared = [_real(path) for path in others if not _replaceable(path, every)]
    shared = [p for p in shared if not (_inside(p, hidden) or any(_inside(each, [p]) for each in hidden))]
    readable = (workspace / os.path.expanduser(path) for path in sandbox.readable)
    for path in set(shared) & set(map(_real, caches)):
        with suppress(OSError):
            path.mkdir(parents=True, exist_ok=True)
    # A home that is also the workspace is protected by its parts.
    kept = [operations, *records[workspace.is_relative_to(_real(records[0])) :]]
    # People link their settings to a folder of dotfiles.
    kept += [file for path in records if os.path.islink(file := path / "config.toml") and file.is_file()]
    return Layout(
        workspace=workspace,
        temporary=workspace,
        own=tuple(dict.fromkeys(own)),
        shared=tuple(path for path in dict.fromkeys(shared) if os.path.exists(path)),
        protected=tuple(sorted(set(map(_real, kept)))),
        links=_links_to(kept),
        operations=_real(operations),
        network=sandbox.network,
        hidden=tuple(sorted(path for path in hidden if hidden.isdisjoint(path.parents))),
        readable=tuple(_real(path) for path in readable if not _replaceable(path, every)),
    )


@lru_cache(256)
def _nested(protected: tuple[Path, ...], writable: tuple[Path, ...]) -> tuple[Path, ...]:
    return tuple(path for path in protected if _inside(path, writable))


@lru_cache(256)
def _pinned(nested: tuple[Path, ...], writable: tuple[Path, ...]) -> tuple[Path, ...]:
    above = {parent for path in nested for parent in path.parents}
    return tuple(sorted(p for p in above if _inside(p.parent, writable) and not _inside(p, nested)))


def _links_to(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Every symlink that is followed on the way to one of `paths`."""
    links, pending = set[Path](), list(paths)
    while pending:
        path = pending.pop()
        for step in filter(os.path.islink, (path, *path.parents)):
            if (link := _real(step.parent) / step.name) not in links:
                links.add(link)
                pending.append(link.parent / os.readlink(link))
    return tuple(sorted(links))


def _replaceable(path: Path, writable: Mapping[Path, Path]) -> bool:
    """Whether a command could put a symlink on the way to `path`, and so choose what it grants."""
    roots = [real for each, real in writable.items() if each != path]
    steps = (step for step in (path, *path.parents) if os.path.islink(step))
    return _inside(_real(path).parent, roots) or any(_inside(_real(step.parent), roots) for step in steps)


def _inside(path: Path, directories: Iterable[Path]) -> bool:
    # Much quicker than `is_relative_to`, and this runs for every command.
    return any(f"{path}/".startswith(f"{directory}".rstrip("/") + "/") for directory in directories)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None
