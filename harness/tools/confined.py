"""The `Bash` tool as a session with a sandbox has it: a command can ask to run outside."""

import re

from attrs import evolve

from harness.primitives.process.probe import NO_SANDBOX
from harness.protocols import Executor, JsonObject, Tool, ToolSpec, Work
from harness.records.classes import frozen
from harness.records.sandbox import Sandbox
from harness.tools.simple import flag

OUTSIDE = "outside"
"""In an operation's state, only this module sets it, and always together with an approval."""
_ASK = "If the command needs that, run it again with outside set to true, and the user will be asked."
_REFUSED_WRITE = re.compile(
    r"(?i)permission denied(?! \(publickey| for (?:table|schema|database))"  # Those are SSH's and SQL's.
    r"|read-?only (file system|database)|operation not permitted|EACCES|EROFS|resource busy|no new privileges"
)
_REFUSED_NETWORK = re.compile(
    r"(?i)unreachable|resolve|name resolution|name or service|connection refused|connect to|ECONNREFUSED"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH"
)


@frozen
class ConfinedBash:
    """Adds the argument `outside`, which needs approval."""

    bash: Tool
    sandbox: Sandbox
    enforced: bool
    """Whether a sandbox works on this machine. If not, every command runs outside one."""

    @property
    def executor(self) -> Executor:
        return self.bash.executor

    @property
    def spec(self) -> ToolSpec:
        spec, offline = self.bash.spec, "" if self.sandbox.network else ", and has no network"
        properties = spec.parameters["properties"]
        assert isinstance(properties, dict)
        return evolve(
            spec,
            description=f"{spec.description} It can write only in the workspace, .git, package caches and "
            f"$TMPDIR (not /tmp){offline}; outside asks the user to lift that.",
            parameters={**spec.parameters, "properties": {**properties, OUTSIDE: {"type": "boolean"}}},
        )

    def translate(self, arguments: JsonObject) -> Work:
        work = self.bash.translate(arguments)
        if flag(arguments, OUTSIDE) or not self.enforced:
            return evolve(work, state={**work.state, OUTSIDE: True}, needs_approval=True)
        return work


def with_explanation(output: str, sandbox: Sandbox) -> str:
    """Add the likely cause to output that reports a refusal. The kernel does not name the cause."""
    if output.startswith(NO_SANDBOX):
        return f"{output}. To ask the user to allow the command without one, set outside to true."
    causes = []
    if _REFUSED_WRITE.search(output):
        causes.append("allows writes only in the workspace, $TMPDIR, package caches and added directories")
    if not sandbox.network and _REFUSED_NETWORK.search(output):
        causes.append("has no network")
    return f"{output}\n[The sandbox {', and '.join(causes)}. {_ASK}]" if causes else output
