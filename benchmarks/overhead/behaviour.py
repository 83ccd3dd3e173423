"""Each subject's behaviour after `kill -9`, and while a long command runs. Nothing here is timed."""

from itertools import count
from pathlib import Path

import trio

from benchmarks.overhead.bench import DONE, Bench, Row, Rows
from benchmarks.overhead.programs.common import MARK, PROMPT, Job
from benchmarks.overhead.server import Said
from benchmarks.overhead.subjects import Subject
from benchmarks.overhead.timed import ECHO

# The command computes its output, so that the output does not appear in the command's own text.
QUICK = "echo ran >>quick; echo quick-$((6 * 7))"
SLOW = (
    "echo ran >>slow; for _ in $(seq 1200); do [ -e killed ] && break; sleep 0.1; done;"
    " sleep 1; echo slow-$((6 * 7))"
)


async def crash(bench: Bench) -> Rows:
    """Kill the subject during the second of two calls, resume it, and record what the model receives."""

    async def once(subject: Subject, folder: Path) -> Row:
        later: list[bytes] = []

        def before(_: bytes) -> tuple[int, Said]:
            return len(line.asked), DONE if line.answered else (subject.run(QUICK), subject.run(SLOW))

        def after(body: bytes) -> tuple[int, Said]:
            later.append(body)
            return 100 + len(later), DONE

        line = bench.server.line(before)
        try:
            async with bench.start(subject, Job(shell=True), folder, line) as run:
                while not ((folder / "quick").exists() and (folder / "slow").exists()):
                    if run.process.poll() is not None:
                        raise run.failed("ended before it had run both calls")
                    await trio.sleep(0.05)
                await trio.sleep(bench.sizes.store_seconds)
                run.process.kill()
        finally:
            (folder / "killed").touch()
        await bench.finish(subject, Job(shell=True, resume=True), folder, after, None)
        seen = b"".join(later).decode()
        return {
            "prompt_kept": PROMPT in seen,
            "ended_call": _fate(folder, "quick", seen),
            "running_call": _fate(folder, "slow", seen),
        }

    return await bench.side_by_side(bench.of_kind("library", "command"), once)


def _fate(folder: Path, name: str, seen: str) -> str:
    if len((folder / name).read_text().splitlines()) > 1:
        return "run again"
    if f"{name}-42" in seen:
        return "result kept"
    return "result lost, call kept" if f">>{name}" in seen else "result and call lost"


async def wait(bench: Bench) -> Rows:
    """Start one long command. The model polls it only if the subject's tools require that."""
    command = f"sleep {bench.sizes.command_seconds:g}; {ECHO}"

    async def requests(subject: Subject, folder: Path, patient: bool) -> Row:
        numbers = count()

        def script(body: bytes) -> tuple[int, Said]:
            if not (number := next(numbers)):
                return number, (subject.run(command, patient=patient),)
            poll = MARK.encode() not in body and subject.poll(body, patient=patient)
            return number, (poll,) if poll else DONE

        run = await bench.finish(subject, Job(shell=True), folder, script, None)
        if MARK.encode() not in run.line.last_body:
            raise run.failed("never sent the command's result")
        return {"best" if patient else "default": len(run.line.asked)}

    return await bench.side_by_side(
        bench.of_kind("library", "command", "variant"),
        lambda subject, folder: requests(subject, folder, patient=False),
        lambda subject, folder: requests(subject, folder, patient=True),
    )
