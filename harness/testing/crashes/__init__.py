"""A black-box check of any agent program under `kill -9`, which `harness crashes` runs.

The program is the subject. It talks to a scripted model, whose commands report to a ledger, and both are in
the checking process. Nothing that the subject stores or prints is read as evidence.
"""

import random
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from harness.testing.crashes.pace import Pace
from harness.testing.crashes.plan import TARGETS, Target, plan_rounds
from harness.testing.crashes.subject import Subject
from harness.testing.crashes.trial import Trial
from harness.testing.crashes.verdict import Report

__all__ = ["Report", "check_crashes"]


async def check_crashes(
    command: Sequence[str],
    folder: Path,
    *,
    kills: int = 100,
    seed: int = 1,
    targets: Sequence[Target] = TARGETS,
    timeout: float = 120,
    on_kill: Callable[[], object] = lambda: None,
) -> Report:
    """Run sessions of `command` until it has been killed `kills` times, and count the harm.

    Cancelling this call kills the subject's process groups.

    Args:
        command: The subject's command line, the same for a first start and a restart.
        folder: An empty directory. Each session gets a numbered one in it, for its state and output.
        kills: How many kills to make.
        seed: Decides the commands, and the order and kind of the kills.
        targets: Whether to kill the process, its group, or each in turn.
        timeout: The seconds without a request or a command after which a session counts as unfinished.
        on_kill: Called after each kill.

    Raises:
        ConfigError: The subject does not work even without a kill, or the kills do not reach it.
    """
    report, pace = Report(), Pace()
    for number in count(1):
        if report.kills >= kills:
            break
        rounds = plan_rounds(random.Random(f"{seed}/{number}"), targets, kills - report.kills)
        subject = Subject(command, folder.resolve() / str(number))
        report.add(await Trial(subject, rounds, pace, timeout, on_kill).run())
    return report
