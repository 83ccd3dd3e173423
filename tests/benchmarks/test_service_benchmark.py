"""A short run of the example service on four workers."""

from click.testing import CliRunner

from benchmarks import service


def test_no_input_is_refused_lost_or_doubled_while_workers_are_killed():
    ran = CliRunner().invoke(service.command, ["--store", "files", "--inputs", "100", "--kills", "2"])
    assert ran.exit_code == 0, (ran.output, ran.exception)
    header, _, values = ([cell.strip() for cell in line.split("|")] for line in ran.output.splitlines())
    row = dict(zip(header, values, strict=True))
    assert [row[key] for key in ("Inputs", "Kills", "Refused", "Lost", "Doubled")] == [
        "100",
        "2",
        "0",
        "0",
        "0",
    ]
    assert int(row["To another worker"]) > 0
