"""The subjects of the crash table: each one's adapter, and the environment that it runs in."""

import sys
from pathlib import Path

from attrs import frozen

from benchmarks.overhead.install import OPENAI, PYTHON_PEERS, folder_of, install

ADAPTERS = Path(__file__).parent / "adapters"
DBOS = "dbos==3.9.0"
PINS = {
    "langchain": (*PYTHON_PEERS["LangGraph"], "langchain==1.7.1"),
    "openai-agents-dbos": (*PYTHON_PEERS["openai-agents"], "dbos-openai-agents==0.3.0", DBOS),
    "pydantic-ai-dbos": (*PYTHON_PEERS["pydantic-ai"], DBOS),
    # It requires the pydantic-ai of its own release.
    "pydantic-ai-harness": ("pydantic-ai-harness==0.81.0", "pydantic-ai-slim[openai]==2.81.0", OPENAI, DBOS),
}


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
