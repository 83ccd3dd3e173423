"""The subjects of the crash table: each one's adapter, and the environment that it runs in."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen

from benchmarks.overhead.install import OPENAI, PYTHON_PEERS, folder_of, install

ADAPTERS = Path(__file__).parent / "adapters"
WARM = str(Path(__file__).with_name("warm.py"))
DBOS = "dbos==3.9.0"
PINS = {
    "langchain": (*PYTHON_PEERS["LangGraph"], "langchain==1.7.1"),
    "openai-agents-dbos": (*PYTHON_PEERS["openai-agents"], "dbos-openai-agents==0.3.0", DBOS),
    "pydantic-ai-dbos": (*PYTHON_PEERS["pydantic-ai"], DBOS),
    # It requires the pydantic-ai of its own release.
    "pydantic-ai-harness": ("pydantic-ai-harness==0.81.0", "pydantic-ai-slim[openai]==2.81.0", OPENAI, DBOS),
}
_PYDANTIC_AI = "openai.resources pydantic_ai.models.openai pydantic_ai.durable_exec.dbos"
IMPORTS = {
    None: "harness.agent harness.tools.bash harness.llm.providers httpcore",
    "langchain": "openai.resources langchain.agents langchain_openai langgraph.checkpoint.sqlite",
    "openai-agents-dbos": "openai.resources agents dbos_openai_agents",
    "pydantic-ai-dbos": _PYDANTIC_AI,
    "pydantic-ai-harness": f"{_PYDANTIC_AI} pydantic_ai_harness.shell",
}
"""What a warm start has imported, in each environment."""


@frozen
class Subject:
    title: str
    adapter: str
    environment: str | None = None
    """A key of `PINS`. The harness runs in this Python."""
    arguments: tuple[str, ...] = ()

    def prepare(self, cache: Path) -> list[str]:
        """Install the subject if need be, and return its command line."""
        python = sys.executable
        if self.environment:
            install(self.environment, cache, PINS)
            python = str(folder_of(self.environment, cache, PINS) / "bin/python")
        return [python, str(ADAPTERS / self.adapter), *self.arguments]

    @contextmanager
    def warmed(self, command: list[str]) -> Iterator[list[str]]:
        """Yield a command line that does what `command` does, without the wait for its imports."""
        python, *adapter = command
        with tempfile.TemporaryDirectory() as folder:
            serve = [python, WARM, "serve", f"{folder}/socket", *IMPORTS[self.environment].split()]
            with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
                try:
                    if not (server.stdout and server.stdout.readline()):
                        raise RuntimeError(f"the libraries of {self.title} could not be imported")
                    yield [python, "-IS", WARM, "start", f"{folder}/socket", *adapter]
                finally:
                    server.kill()


SUBJECTS = {
    "bash": Subject("harness, `Bash`", "with_harness.py", arguments=("bash",)),
    "function": Subject("harness, a function", "with_harness.py", arguments=("function",)),
    "idempotent": Subject("harness, an idempotent function", "with_harness.py", arguments=("idempotent",)),
    "pydantic-ai-harness": Subject(
        "pydantic-ai-harness with DBOS", "with_pydantic_ai_harness.py", "pydantic-ai-harness"
    ),
    "pydantic-ai": Subject("pydantic-ai with DBOS", "with_pydantic_ai.py", "pydantic-ai-dbos"),
    "langgraph": Subject("LangGraph", "with_langgraph.py", "langchain"),
    "openai-agents-dbos": Subject(
        "openai-agents with DBOS", "with_openai_agents_dbos.py", "openai-agents-dbos"
    ),
    "openai-agents": Subject("openai-agents", "with_openai_agents.py", "openai-agents-dbos"),
}
