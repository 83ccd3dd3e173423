"""Compares agents on task folders, in sandboxed trials that survive a crash."""

from harness.evals.contenders import Configuration
from harness.evals.grading import TaskCheck
from harness.evals.intervals import Estimate
from harness.evals.report import Difference, Report, Summary
from harness.evals.runner import check_tasks, evaluate
from harness.evals.tasks import BUILTIN_TASKS
from harness.evals.trials import Outcome, Trial

__all__ = [
    "BUILTIN_TASKS",
    "Configuration",
    "Difference",
    "Estimate",
    "Outcome",
    "Report",
    "Summary",
    "TaskCheck",
    "Trial",
    "check_tasks",
    "evaluate",
]
