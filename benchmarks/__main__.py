"""`python -m benchmarks NAME`. Each benchmark is a module with a click command named `command`."""

from importlib import import_module

import click

BENCHMARKS = {
    "cost": "benchmarks.cost.cli",
    "intervals": "benchmarks.intervals",
    "kills": "benchmarks.kills.cli",
    "links": "benchmarks.links",
    "load": "benchmarks.load",
    "long": "benchmarks.long",
    "outages": "benchmarks.outages.cli",
    "overhead": "benchmarks.overhead.cli",
    "resumes": "benchmarks.resumes",
    "scale": "benchmarks.scale.cli",
    "service": "benchmarks.service",
    "simulator": "benchmarks.simulator",
    "waiting": "benchmarks.waiting",
}


class Benchmarks(click.Group):
    """Imports only the requested benchmark, so that it does not load the others' libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(BENCHMARKS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in BENCHMARKS:
            return None
        command: click.Command = import_module(BENCHMARKS[cmd_name]).command
        return command


main = Benchmarks(help="Measure the harness. docs/benchmarks.md has the method and the results.")

if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
