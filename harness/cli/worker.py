"""`harness worker`."""

import ipaddress
import signal
import ssl
from pathlib import Path

import click
import trio

from harness.cli.options import command_environment
from harness.errors import ConfigError
from harness.operations.remote import wire
from harness.operations.remote.server import Server

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), required=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("-C", "--workspace", type=_FOLDER, default=".", help="Where commands run.")
@click.option("--cert", type=_FILE, help="Serve TLS with this PEM certificate chain.")
@click.option("--key", type=_FILE, help="Its private key, unless --cert holds it.")
def worker(port: int, host: str, workspace: Path, cert: Path | None, key: Path | None) -> None:
    """Run commands and file tools for a harness elsewhere.

    Both sides need the same secret in HARNESS_WORKER_TOKEN. The first line of output is the URL.
    """
    if key and not cert:
        raise click.UsageError("--key needs --cert")
    if not host.strip():
        raise click.UsageError("--host needs an address")
    server = Server(
        workspace=workspace,
        env=command_environment(),
        authorization=wire.authorization(None),
        tls=_tls(cert, key) if cert else None,
    )
    try:
        server.folders.site()
    except OSError as error:
        raise ConfigError(f"cannot keep the worker's records: {error}; set HARNESS_HOME") from error
    raise SystemExit(128 + trio.run(_serve, server, host, port))


def _tls(cert: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key)
    except OSError as error:
        raise ConfigError(f"cannot load a certificate and its key from {cert}: {error}") from error
    return context


async def _serve(server: Server, host: str, port: int) -> int:
    """Returns the signal that ended it. Commands go on, for the next worker to find."""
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
            click.echo(
                "warning: without --cert, the token and all commands cross the network in clear", err=True
            )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.serve, listeners)
            received = await anext(signals)
            nursery.cancel_scope.cancel()
    return received
