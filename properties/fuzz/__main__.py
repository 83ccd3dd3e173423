"""`python -m properties.fuzz`: runs each target under atheris, for a bounded time."""

import hashlib
import multiprocessing
import sys
from pathlib import Path

import atheris
import click

with atheris.instrument_imports(include=["harness"]):
    from properties.fuzz.draw import Draw
    from properties.fuzz.targets import TARGETS


def fuzz(name: str, flags: list[str], keep: Path) -> None:
    """It ends the process."""

    def run(data: bytes) -> None:
        try:
            TARGETS[name](Draw(data))
        except Exception:  # libFuzzer would save it in an exit handler, which a forked process skips.
            (path := keep / f"{name}-crash-{hashlib.sha1(data).hexdigest()}").write_bytes(data)
            click.echo(f"the input is kept in {path}", err=True)
            raise

    atheris.Setup([sys.argv[0], *flags], run)
    atheris.Fuzz()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)), metavar="[TARGET]...")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(1), help="For each target.")
@click.option("--keep", default=".fuzz", show_default=True, type=Path, help="For inputs and failures.")
@click.option("--replay", type=click.Path(exists=True), help="Run only this saved input.")
def main(names: tuple[str, ...], seconds: int, keep: Path, replay: str | None) -> None:
    """Exits 1 if a target fails, or takes a minute for one input."""
    failed = []
    for name in names or TARGETS:
        click.echo(f"target {name}", err=True)
        (corpus := keep / name).mkdir(parents=True, exist_ok=True)
        flags = [f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", "-timeout=60", "-max_len=1024"]
        flags += ["-len_control=0", "-verbosity=0", "-print_final_stats=1", replay or str(corpus)]
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, flags, keep))
        process.start()
        process.join()
        failed += [name] * bool(process.exitcode)
    if failed:
        raise click.ClickException(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
