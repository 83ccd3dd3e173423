"""The harness, with its file store and its defaults. It always streams."""

import trio

import harness
from benchmarks.overhead.programs.common import MODEL, NO_LIMIT, Job, fetch, given, measured, shell


async def converse(agent: harness.Agent, job: Job, number: int) -> None:
    async with agent.open(f"s{number}") as session:
        await session.send(job.prompt)
        if job.stream:
            async for event in session.events():
                if event.type == "model_response" and session.snapshot.status == "done":
                    break


async def hold(agent: harness.Agent, job: Job, number: int, rested: trio.MemorySendChannel[None]) -> None:
    async with agent.open(f"s{number}") as session:
        await session.send(job.prompt)
        await session.wait()
        await rested.send(None)
        await trio.sleep_forever()


async def main(job: Job) -> None:
    agent = harness.Agent(
        f"openai/{MODEL}",
        tools=[shell if job.shell else fetch],
        store="state",
        # The peers send the whole context, so this must too.
        settings=harness.Settings.preset("full", context_window=job.window, max_message_turns=NO_LIMIT),
    )
    if not job.idle:
        with measured():
            async with agent, trio.open_nursery() as nursery:
                for number in range(job.sessions):
                    nursery.start_soon(converse, agent, job, number)
        return
    rested, resting = trio.open_memory_channel[None](0)
    async with agent, trio.open_nursery() as nursery:
        for number in range(job.sessions):
            nursery.start_soon(hold, agent, job, number, rested)
        for _ in range(job.sessions):
            await resting.receive()
        await trio.sleep(job.settle)
        with measured():
            await trio.sleep(job.idle)
        nursery.cancel_scope.cancel()


trio.run(main, given())
