"""`python -m properties.mutation`: judges a seeded sample of mutants, and prints those that survive."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import click
from attrs import asdict

from properties.mutation.judging import Judge, surveyed
from properties.mutation.running import Copy
from properties.mutation.sample import Mutant, draw

ROOT = Path(__file__).parents[2]
SCOPES = {"core": ["harness/core"], "rest": ["harness/actors", "harness/host", "harness/stores/writer.py"]}


def files_in(places: list[str], pattern: str) -> list[str]:
    files = []
    for place in places:
        if not (path := ROOT / place).exists():
            raise click.UsageError(f"The checkout has no {place}.")
        files += sorted(path.rglob(pattern)) if path.is_dir() else [path]
    return [str(file.relative_to(ROOT)) for file in files]


@click.command(context_settings={"show_default": True})
@click.argument("scope", type=click.Choice(list(SCOPES)))
@click.option("--seed", default=0)
@click.option("--count", default=100, help="The size of the sample. A larger one extends a smaller one.")
@click.option("--by", multiple=True, default=["properties", "tests"], help="A folder or file of tests.")
@click.option("-k", "keyword", default="", help="Chooses among those tests, as pytest's -k does.")
@click.option("--seconds", default=float("inf"), help="The CPU time of the tests to try on one mutant.")
@click.option("--survivors", is_flag=True, help="Judge the survivors again.")
@click.option("--only", multiple=True, type=int, help="Judge the mutant with this number, even again.")
@click.option(
    "--folder", default=".mutation", type=Path, help="For the results and the copy of the checkout."
)
def main(scope, seed, count, by, keyword, seconds, survivors, only, folder) -> None:
    """Judges the mutants of SCOPE that have no result yet. The checkout is never changed."""
    folder = folder.resolve() / scope
    copy, paths = Copy(ROOT, folder), files_in(SCOPES[scope], "*.py")
    results = folder / f"seed-{seed}.json"
    rows = json.loads(results.read_text()) if results.exists() else []
    if len(rows) < count:
        rows += [{"mutant": asdict(each)} for each in islice(draw(copy.tree, paths, seed), len(rows), count)]
    tests = surveyed(copy, files_in(by, "test_*.py"), paths, keyword)
    if not tests:
        raise click.UsageError("None of the chosen tests passes without a mutant.")
    with copy.collected(tests, paths) as collected:
        judge = Judge(copy, collected, tests, seconds)
        for earlier in folder.glob("seed-*.json"):
            killed = (row for row in json.loads(earlier.read_text()) if row.get("verdict") == "killed")
            judge.kills.update((row["mutant"]["path"], row["by"]) for row in killed)
        for number, row in enumerate(rows[:count]):
            if number in only if only else row.get("verdict") == ("survived" if survivors else None):
                row["verdict"], row["by"] = judge.verdict(mutant := Mutant(**row["mutant"]))
                click.echo(
                    f"{number:>4} {row['verdict']:<9}{mutant.path}:{mutant.line}  {row['by']}", err=True
                )
                (fresh := results.with_suffix(".new")).write_text(json.dumps(rows, indent=1))
                fresh.replace(results)
    for number, row in enumerate(rows[:count]):
        if row.get("verdict") == "survived":
            click.echo(f"{number} {Mutant(**row['mutant'])}\n    survived {row['by']}")
    tally = Counter(row.get("verdict", "not judged") for row in rows[:count])
    click.echo(", ".join(f"{number} {verdict}" for verdict, number in tally.most_common()))


if __name__ == "__main__":
    main()
