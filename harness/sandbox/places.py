"""The places outside a workspace that ordinary tools need to write. Every function here blocks."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

DEVICES = tuple(
    f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
)
GPUS = ("/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/nvidia*")
_MAX_POINTER = 8192

# The program, the variable that moves its directory, that directory, and the parts of it that are caches.
# The rest of a tool's home holds its settings and programs, which later run outside the sandbox.
_CACHES = (
    ("python3", "PIP_CACHE_DIR", "{system}/pip", ""),
    ("uv", "UV_CACHE_DIR", "{xdg}/uv", ""),
    ("poetry", "POETRY_CACHE_DIR", "{system}/pypoetry", ""),
    ("pre-commit", "PRE_COMMIT_HOME", "{xdg}/pre-commit", ""),
    ("npm", "npm_config_cache", "{home}/.npm", ""),
    ("npm", "", "{system}/node-gyp", ""),
    ("yarn", "YARN_CACHE_FOLDER", "{system}/yarn", ""),
    ("yarn", "", "{home}/.yarn/berry", ""),
    ("pnpm", "", "{system}/pnpm", ""),
    ("pnpm", "PNPM_HOME", "{home}/Library/pnpm" if sys.platform == "darwin" else "{data}/pnpm", "store"),
    ("bun", "BUN_INSTALL", "{home}/.bun", "install/cache"),
    ("deno", "DENO_DIR", "{system}/deno", ""),
    ("cargo", "CARGO_HOME", "{home}/.cargo", "registry git"),
    ("go", "GOCACHE", "{system}/go-build", ""),
    ("go", "GOPATH", "{home}/go", "pkg/mod pkg/sumdb"),
    ("mvn", "", "{home}/.m2", "repository"),
    ("java", "GRADLE_USER_HOME", "{home}/.gradle", "caches daemon native wrapper .tmp"),
    ("composer", "COMPOSER_CACHE_DIR", "{system}/composer", ""),
    ("ccache", "CCACHE_DIR", "{system}/ccache", ""),
)
_CARGO_FILES = (".package-cache", ".package-cache-mutate")


def package_caches(env: Mapping[str, str]) -> Iterator[Path]:
    """The caches of the package managers that are installed. They may not exist yet."""
    if not os.path.isabs(home := env.get("HOME", "")):
        return
    xdg = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    system = f"{home}/Library/Caches" if sys.platform == "darwin" else xdg
    data = env.get("XDG_DATA_HOME") or f"{home}/.local/share"
    search = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))
    for program, variable, default, parts in _CACHES:
        chosen = env.get(variable) or env.get(variable.upper())
        base = Path(chosen or default.format(home=home, xdg=xdg, system=system, data=data))
        # `PIP_CACHE_DIR=/dev/null` and `GOCACHE=off` turn a cache off.
        usable = base.is_absolute() and (base.is_dir() or not base.exists())
        if usable and not Path(home).is_relative_to(base) and shutil.which(program, path=search):
            yield from (base / part for part in parts.split() or [""])
            if program == "cargo":
                yield from (base / name for name in _CARGO_FILES if (base / name).is_file())


def git_directory(workspace: Path) -> Path | None:
    """The directory in which git stores a commit that is made in `workspace`.

    A `.git` file can name any directory. It counts only if a repository elsewhere names it in return.
    """
    for directory in (workspace, *workspace.parents):
        marker = directory / ".git"
        if os.path.islink(marker):
            continue
        if os.path.isfile(marker / "HEAD"):
            return marker
        with suppress(OSError, ValueError):
            own = _pointer(marker, "gitdir: ")
            if own.is_relative_to(workspace):
                continue
            if own.parent.name == "worktrees" and _pointer(own / "gitdir") == marker:
                return own.parent.parent if (own.parent.parent / "objects").is_dir() else None
    return None


def _pointer(file: Path, prefix: str = "") -> Path:
    if not file.is_file() or file.stat().st_size > _MAX_POINTER:
        raise ValueError("it is not a file that names a path")
    return Path(os.path.realpath(file.parent / os.fsdecode(file.read_bytes()).removeprefix(prefix).strip()))
