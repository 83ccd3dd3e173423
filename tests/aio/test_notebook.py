"""Cells in a real IPython kernel, whose asyncio loop is always running."""

import sys

import pytest

from tests.postgres import missing

SETUP = """
import asyncio, threading
import harness.aio
from harness.testing import ScriptedModel, call

def agent(tool):
    def script(request):
        return call(tool.__name__) if len(request.items) == 1 else request.items[-1].text
    return harness.Agent(ScriptedModel(script), tools=[tool], store=store)

def plain() -> str:
    return "from a function"

async def waits() -> str:
    return await asyncio.sleep(0, "from a coroutine")

def stuck() -> None:
    print("stuck", flush=True)
    threading.Event().wait()

store = harness.MemoryStore()
"""


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    try:
        import ipykernel  # noqa: F401
        from jupyter_client import KernelManager
        from jupyter_client.kernelspec import KernelSpec
    except ImportError:
        missing("ipykernel is not installed: it comes with the extra `dev`")
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "k.json"))
    manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel", "-f", "{connection_file}"])
    manager.start_kernel(cwd=folder, env={"HOME": str(folder)})
    client = manager.client()

    def run(code):
        """What the cell printed, or the exception that it ended with. `stuck` has it interrupted."""
        printed = []

        def show(message):
            printed.append(text := message["content"].get("text", ""))
            if "stuck" in text:
                manager.interrupt_kernel()

        reply = client.execute_interactive(code, timeout=60, output_hook=show, stop_on_error=False)["content"]
        return f"{reply['ename']}: {reply['evalue']}" if "ename" in reply else "".join(printed).strip()

    try:
        client.start_channels()
        client.wait_for_ready(60)
        assert run(SETUP) == ""
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_run_sync_works_while_the_kernel_s_loop_runs(cell):
    assert cell("print(asyncio.get_running_loop().is_running())") == "True"
    assert cell("print(agent(plain).run_sync('Go.').text)") == "from a function"


def test_awaiting_run_names_the_bridge_which_then_works(cell):
    assert cell("await agent(waits).run('Go.')").endswith("use harness.aio")
    assert cell("print((await harness.aio.run(agent(waits), 'Go.')).text)") == "from a coroutine"


def test_interrupting_the_kernel_stops_the_session(cell):
    assert cell("agent(stuck).run_sync('Go.', session='s')").startswith("KeyboardInterrupt")
    assert cell("print((await harness.aio.call(store.sessions))[0].closed)") == "stopped"
