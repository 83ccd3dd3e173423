"""`python -m tests.syscalls.deletions`: traces a copy of the harness with each sync deleted in turn."""

import re
import shutil
import tempfile
from pathlib import Path

import click

import harness
from tests.syscalls.rules import Judge
from tests.syscalls.tracing import trace_scenario

SYNC = re.compile(r"^( +)(?:[\w.]+\.)?(f?(data)?sync|sync_\w+|_flush|_sync)\(.*$", re.MULTILINE)
MACOS_ONLY = 'if sys.platform == "darwin":\n'


@click.command()
def main() -> None:
    """Exits 1 if the trace keeps every rule without some sync, or breaks one with all of them."""
    survivors = 0
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(Path(harness.__file__).parent, Path(scratch, "harness"))

        def breaches() -> list[str]:
            root = Path(tempfile.mkdtemp(dir=scratch)).resolve()
            return Judge(root, trace_scenario(root, copy.parent)).breaches

        if found := breaches():
            raise click.ClickException(found[0])
        for path in sorted(set(copy.rglob("*.py")) - set(copy.glob("testing/**/*.py"))):
            for sync in SYNC.finditer(source := path.read_text()):
                before = source[: sync.start()]
                if not before.endswith(MACOS_ONLY):
                    path.write_text(f"{before}{sync[1]}pass{source[sync.end() :]}")
                    found = breaches()
                    path.write_text(source)
                    survivors += not found
                    place = f"{path.relative_to(copy)}:{len(before.splitlines()) + 1}"
                    click.echo(f"{place:<32}{found[0].partition(':')[0] if found else 'SURVIVED'}")
    if survivors:
        raise click.ClickException(f"{survivors} syncs can be deleted unnoticed")


if __name__ == "__main__":
    main()
