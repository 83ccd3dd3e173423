from benchmarks import long


def test_a_command_from_the_first_turn_reports_once_after_many_compactions(tmp_path):
    counts, _ = long.measure(tmp_path, "anthropic", turns=150)
    assert counts["compactions"] >= 3
    assert long.holds(counts), counts
