"""`harness import`."""

from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import BinaryIO

import click
import trio

from harness.cli.importing import source
from harness.cli.importing.conversion import Conversion
from harness.cli.options import store_option
from harness.cli.terminal import complain
from harness.errors import ConfigError, InputError
from harness.protocols import Commit, Store
from harness.records.log import attachments_in, check_session_id
from harness.util.sources import SystemSources

MAX_LINE = 64 * 2**20
MOST_REMARKS = 20


@click.command("import")
@click.argument("file", type=click.File("rb"))
@store_option
def import_(file: BinaryIO, store: Store) -> None:
    """Import an Unreal Agent session log (version 2) under the same id, and print that id.

    Nothing is run. The outcome of unfinished calls is reported to the model as unknown.
    """
    try:
        conversion = trio.run(_import, _Lines(file), store)
    except OSError as error:
        raise InputError(f"cannot read {file.name}: {error.strerror}") from error
    for remark in conversion.remarks[:MOST_REMARKS]:
        complain(remark)
    if (more := len(conversion.remarks) - MOST_REMARKS) > 0:
        complain(f"and {more:,} more such remarks")
    click.echo(conversion.session)


class _Lines:
    """A file's non-blank lines. Tracks the position for error messages."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.number = file, 0

    def __iter__(self) -> Iterator[bytes]:
        while line := self.file.readline(MAX_LINE + 1):
            self.number += 1
            if len(line) > MAX_LINE:
                raise ValueError(f"it is longer than {MAX_LINE:,} bytes")
            if (line := line.removeprefix(BOM_UTF8)).strip():
                yield line

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError, ConfigError) as error:
            where = f"line {self.number}: " if self.number else ""
            raise InputError(f"cannot import {self.file.name}: {where}{error}") from error


async def _import(lines: _Lines, store: Store) -> Conversion:
    with lines.blamed():
        header = source.header(next(iter(lines), b""))
        session = check_session_id(header.id)
        conversion = Conversion(session, header.created_at.timestamp(), SystemSources().new_id)
    async with aclosing(_commits(lines, conversion, store)) as commits:
        await store.create(session, commits)
    return conversion


async def _commits(lines: _Lines, conversion: Conversion, store: Store) -> AsyncGenerator[Commit, None]:
    for commit in _converted(lines, conversion):
        for image in (image for record in commit.records for image in attachments_in(record)):
            await store.put_blob(conversion.session, image.data or b"")
        yield commit


def _converted(lines: _Lines, conversion: Conversion) -> Iterator[Commit]:
    yield from conversion.commits()
    with lines.blamed():
        for line in lines:
            if entry := source.entry(line):
                conversion.add(entry)
                yield from conversion.commits()
            else:
                conversion.remarks.append(f"line {lines.number} was cut short, and is left out")
        conversion.finish()
        yield from conversion.commits()
