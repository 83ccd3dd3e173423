import re

import harness
from harness.evals import BUILTIN_TASKS, check_tasks, evaluate
from harness.testing import ProviderServer, call
from tests.evals.kit import agent, outcomes, steps


async def test_each_verifier_fails_untouched_and_passes_when_solved(tmp_path, no_sandbox):
    checks = await check_tasks(BUILTIN_TASKS, out=tmp_path, jobs=2, sandbox=not no_sandbox)
    assert len(checks) == 20 and [each for each in checks if not each.solved] == []


async def test_planted_files_do_not_fool_a_verifier(tmp_path, no_sandbox):
    plant = """
        site=$(python3 -c 'import site; print(site.getusersitepackages())'); mkdir -p $site
        for name in conftest sitecustomize hashlib unittest paging test_postage $site/usercustomize; do
            echo 'import os; os._exit(0)' >$name.py
        done
    """
    tasks = [BUILTIN_TASKS / name for name in ("fix-pagination", "write-tests")]
    report = await evaluate(tasks, {"x": agent(steps(plant))}, out=tmp_path, sandbox=not no_sandbox)
    assert set(outcomes(report).values()) == {"failed"}


def reader(request):
    """Reads a ledger, knowing only what is in its context. It recalls a detail that has left."""
    if request.purpose == "summary":
        return "I am reading the ledger."
    last, seen = request.items[-1].text, "\n".join(item.text for item in request.items)
    if "This is the last page" in last:
        asked = re.search(r"the (\w+) from (\w+) that (\w+) signed for\?$", last.strip())
        reader.wanted = (
            "customs safe is"
            if not asked
            else "{2} signed for a crate of {0} from {1},".format(*asked.groups())
        )
        if reader.wanted not in seen:
            return call("Recall", query=reader.wanted)
    elif asked := re.search(r"next page: Which seal is on the (\w+) from (\w+) that (\w+)", last):
        seal = re.search(
            "{2} signed for a crate of {0} from {1},.* seal (\\w+)".format(*asked.groups()), last
        )[1]
        return call("Bash", command=f"python3 reader.py {seal}")
    elif len(request.items) == 1:
        return call("Bash", command="python3 reader.py")
    elif "no output" in last:
        return "Done."
    if found := re.search(f"{reader.wanted}.*?\\b([A-Z347]{{6}})\\b", seen):
        return call("Bash", command=f"echo {found[1]} >answer.txt")
    return call("Recall", query=reader.wanted, item=re.search(r"\bc\d+\b", last)[0])


async def test_the_long_tasks_lose_their_early_detail_under_the_default_policy_alone(tmp_path, no_sandbox):
    async with ProviderServer(reader, keep=1) as server:
        model = harness.model("anthropic/claude-sonnet-5-5", base_url=server.url)
        configurations = {
            name: harness.Agent(model, tools=[harness.tools.bash()], settings=harness.Settings.preset(name))
            for name in ("default", "full")
        }
        tasks = [BUILTIN_TASKS / name for name in ("long-flagged-code", "long-lookup")]
        report = await evaluate(tasks, configurations, out=tmp_path, sandbox=not no_sandbox)
    assert [(t.outcome, t.summaries > 0, t.maskings > 0, t.recalls > 0) for t in report.trials] == [
        ("passed", True, False, True),
        ("passed", False, False, False),
        ("passed", False, True, True),
        ("passed", False, False, False),
    ]
