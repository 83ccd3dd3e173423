"""The `harness worker` command."""

import ipaddress
import signal
import ssl
from pathlib import Path
from typing import Any

import click
import trio

from harness.cli.environment import command_environment
from harness.cli.sandboxing import sandbox_from, sandbox_options
from harness.errors import ConfigError
from harness.operations.remote import wire
from harness.operations.remote.server import Server
from harness.primitives.process.probe import sandbox_problem
from harness.sandbox.layout import layout_for

_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), required=True, help="The port to listen on; 0 picks one."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("-C", "--workspace", type=_DIRECTORY, default=".", help="The directory to run commands in.")
@click.option("--cert", type=_FILE, help="Serve TLS with this PEM certificate chain.")
@click.option("--key", type=_FILE, help="The certificate's private key, if it is not in the --cert file.")
@sandbox_options("what each session asks for")
def worker(
    port: int, host: str, workspace: Path, cert: Path | None, key: Path | None, **options: Any
) -> None:
    """Run commands and file tools for a harness on another machine or outside a sandbox.

    Set HARNESS_WORKER_TOKEN to the same secret on both sides. The first line of output is the worker's URL.
    """
    if key and not cert:
        raise click.UsageError("--key needs --cert")
    if not host.strip():
        raise click.UsageError("--host needs an address")
    if options["writable"] and options["sandbox"] != "on":
        raise click.UsageError("--writable needs --sandbox on")
    server = Server(
        workspace=workspace,
        env=command_environment(),
        authorization=wire.authorization(None),
        tls=_tls(cert, key) if cert else None,
        sandbox=sandbox_from(options),
    )
    try:
        server.dirs.site()
    except OSError as error:
        raise ConfigError(f"cannot write the worker's state: {error}; set HARNESS_HOME") from error
    if server.sandbox and (
        problem := sandbox_problem(layout_for(server.sandbox, workspace, server.env, None))
    ):
        raise ConfigError(f"{problem}, and a worker has nobody to ask: give --sandbox off")
    raise SystemExit(128 + trio.run(_serve, server, host, port))


def _tls(cert: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key)
    except OSError as error:
        raise ConfigError(f"cannot load a certificate and its key from {cert}: {error}") from error
    return context


async def _serve(server: Server, host: str, port: int) -> int:
    """Serve until a signal arrives, and return its number. Commands keep running for the next worker."""
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from error
    address, port = listeners[0].socket.getsockname()[:2]
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        click.echo(
            f"{'wss' if server.tls else 'ws'}://{f'[{address}]' if ':' in address else address}:{port}"
        )
        if not (server.tls or ipaddress.ip_address(address).is_loopback):
            click.echo("warning: without --cert, the token and all commands are sent unencrypted", err=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.serve, listeners)
            received = await anext(signals)
            nursery.cancel_scope.cancel()
    return received
