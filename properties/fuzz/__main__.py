"""`python -m properties.fuzz`: runs each target under atheris, for a bounded time."""

import subprocess
import sys
from pathlib import Path

import atheris
import click

with atheris.instrument_imports(include=["harness"]):
    from properties.fuzz.draw import Draw
    from properties.fuzz.targets import TARGETS


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)), metavar="[TARGET]...")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(1), help="For each target.")
@click.option("--keep", default=".fuzz", show_default=True, type=Path, help="For inputs and failures.")
@click.option("--replay", type=click.Path(exists=True), help="Run one TARGET on this saved input.")
def main(names: tuple[str, ...], seconds: int, keep: Path, replay: str | None) -> None:
    """Exits 1 if a target fails, or takes 10 seconds for one input."""
    if len(names) == 1:
        (corpus := keep / names[0]).mkdir(parents=True, exist_ok=True)
        flags = [f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", "-timeout=10", "-max_len=1024"]
        flags += ["-len_control=0", "-verbosity=0", "-print_final_stats=1", replay or str(corpus)]
        atheris.Setup([sys.argv[0], *flags], lambda data: TARGETS[names[0]](Draw(data)))
        atheris.Fuzz()  # It ends the process.
    command = [sys.executable, "-m", "properties.fuzz", "--seconds", str(seconds), "--keep", keep]
    if failed := [name for name in names or TARGETS if subprocess.run([*command, name]).returncode]:
        raise click.ClickException(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
