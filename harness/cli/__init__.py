"""The `harness` command. Each subcommand is imported only when it is run."""

import logging
import resource
import sys
from contextlib import suppress
from importlib import import_module

import click

from harness.cli.retries import RETRIES
from harness.cli.terminal import complain, exit_code
from harness.errors import HarnessError
from harness.util.lazy import collector_paused

COMMANDS = {
    "run": ("run:run", "Send a prompt to an agent, and print its answer."),
    "resume": ("run:resume", "Finish a session's unfinished work."),
    "chat": ("chat:chat", "Talk to an agent, even while it works."),
    "send": ("send:send", "Send a message to a running session."),
    "approve": ("approve:approve", "Approve or deny calls that wait for approval."),
    "complete": ("complete:complete", "Give a waiting call its result."),
    "fork": ("sessions:fork", "Copy a session up to a turn."),
    "stop": ("cleanup:stop", "Stop a session and its calls."),
    "ls": ("sessions:ls", "List sessions, newest first."),
    "show": ("show:show", "Print a session, even while it runs."),
    "check": ("check:check", "Check a session's log against the guarantees."),
    "cost": ("cost:cost", "Show what logs cost, and estimate it under other policies."),
    "rm": ("cleanup:rm", "Delete sessions."),
    "import": ("importing:import_", "Import an Unreal Agent session log."),
    "eval": ("eval:eval_", "Compare models, prompts or settings on tasks."),
    "worker": ("worker:worker", "Run tools for a harness on another machine."),
    "doctor": ("doctor:doctor", "Check the store, the shell and a model."),
    "crashes": ("crashes:crashes", "Check any agent program under kill -9."),
    "demo": ("demo:demo", "Watch a session survive kill -9."),
}
"""Where each command is defined, and its line in the help."""
OPEN_FILES = 65_536, 10_240
"""The open-file limits to try, in order. macOS rejects anything above the second."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name][0].split(":")
        with collector_paused():
            command: click.Command = getattr(import_module(f"harness.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click would import every command to read its first line."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="trio-harness", prog_name="harness")
def cli() -> None:
    """Run LLM agents whose sessions and commands survive a crash. Try `harness demo`."""


def main() -> None:
    """Run the command, printing any expected error as one line, and exit with its status."""
    _raise_file_limit()
    logging.getLogger("harness").addHandler(RETRIES)
    try:
        sys.exit(cli.main(prog_name="harness", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        complain(error.format_message())
        sys.exit(error.exit_code)
    except HarnessError as error:
        complain(str(error))
        sys.exit(exit_code(error))
    except OSError as error:  # Such as a full disk under standard output.
        complain(str(error))
        sys.exit(1)
    except click.Abort:
        sys.exit(130)


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < wanted:
                limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
