"""Installs each peer in its own directory outside the checkout, and reuses it on later runs."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import click
import platformdirs

CACHE = platformdirs.user_cache_path("harness-benchmarks")
NODE = (22, 19)
"""The Node version that Pi needs."""

OPENAI = "openai==3.76.1"
PYTHON_PEERS = {
    "pydantic-ai": ("pydantic-ai-slim[openai]==2.82.0", OPENAI),
    "openai-agents": ("openai-agents==0.28.0", OPENAI),
    "LangGraph": (
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite==3.1.2",
        "langchain-openai==1.8.11",
        OPENAI,
    ),
}
NODE_PEERS = {"Codex": ("@openai/codex@0.177.3",), "Pi": ("@earendil-works/pi-coding-agent@1.10.0",)}
PINS = PYTHON_PEERS | NODE_PEERS
Pins = Mapping[str, tuple[str, ...]]


def folder_of(peer: str, cache: Path, pins: Pins = PINS) -> Path:
    """Return a peer's directory, which depends on its pinned versions and the Python version."""
    made_of = repr((pins[peer], peer not in NODE_PEERS and sys.version))
    return cache / f"{peer.lower()}-{hashlib.sha256(made_of.encode()).hexdigest()[:8]}"


def install(peer: str, cache: Path, pins: Pins = PINS) -> None:
    folder = folder_of(peer, cache, pins)
    if (folder / "installed").exists():
        return
    click.echo(f"Installing {peer} in {folder}", err=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if peer not in NODE_PEERS:
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/python", "-m", "pip", "install", *pins[peer])
    else:
        (folder / "node").symlink_to(_node())
        _run("npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, *pins[peer])
    (folder / "installed").touch()


def _node() -> str:
    version, path = _run("node", "-p", "`${process.versions.node} ${process.execPath}`").split(maxsplit=1)
    if tuple(map(int, version.split("."))) < NODE:
        raise click.ClickException(f"put Node {NODE[0]}.{NODE[1]} or later on PATH; this one is {version}")
    return path


def _run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise click.ClickException(f"installing the peers needs {command[0]} on PATH") from None
    if done.returncode:
        raise click.ClickException(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()
