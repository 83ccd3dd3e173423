"""The program's validator of the answer."""

from dataclasses import dataclass

import pytest
import trio

import harness


@dataclass
class Order:
    number: int


async def not_bad(answer, deps):
    if answer == "bad":
        raise harness.AnswerRejected("it is bad.")


async def hang(answer, deps):
    await trio.sleep_forever()


async def test_it_sees_the_parsed_answer_and_the_deps_and_can_send_it_back(rig, autojump_clock):
    async def known(order, orders):
        if order.number not in orders:
            raise harness.AnswerRejected(f"there is no order {order.number}.")
        return order

    agent = rig.agent("no JSON", '{"number": 1}', '{"number": 7}', output=Order, validate_answer=known)
    assert (await agent.run("Go.", session="s", deps={7})).output == Order(7)
    assert "there is no order 1." in rig.seen()[-1]
    assert await rig.breaches() == []


async def test_rejections_count_towards_output_retries(rig, autojump_clock):
    agent = rig.agent(*["bad"] * 9, validate_answer=not_bad, settings={"output_retries": 1})
    with pytest.raises(harness.ModelError, match="was not accepted: it is bad"):
        await agent.run("Go.")
    assert len(rig.model.requests) == 2
    assert "JSON" not in rig.seen()[-1]


async def test_its_exception_reaches_the_caller_and_a_resume_judges_the_same_answer(rig, autojump_clock):
    errors = [OSError("the database is down")]

    async def flaky(answer, deps):
        if errors:
            raise errors.pop()

    agent = rig.agent("good", validate_answer=flaky)
    with pytest.raises(OSError, match="database"):
        await agent.run("Go.", session="s")
    result = await agent.run(session="s")
    assert (result.status, result.text, len(rig.model.requests)) == ("done", "good", 1)
    assert await rig.breaches() == []


@pytest.mark.parametrize("returned", [False, "another answer"])
async def test_a_returned_verdict_is_never_taken_for_a_pass(rig, autojump_clock, returned):
    async def mistaken(answer, deps):
        return returned

    with pytest.raises(TypeError, match="AnswerRejected"):
        await rig.agent("good", validate_answer=mistaken).run("Go.")


async def test_a_slow_one_holds_up_no_stop_and_its_answer_is_not_done(rig, autojump_clock):
    async with rig.agent("bad", validate_answer=hang).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        assert session.snapshot.status == "working"
        assert (await session.stop()).status == "stopped"
    assert trio.current_time() == 5


@pytest.mark.parametrize("how", ["crash", "detach"])
async def test_a_host_judges_an_answer_that_the_last_owner_left_unjudged(rig, autojump_clock, how):
    async with rig.agent("bad", validate_answer=hang).open("s") as session:
        await session.send("Go.", input_id="m1")
        await trio.sleep(5)
        after = await rig.crash() if how == "crash" else rig
        await session.detach()
    agent = after.agent("good", validate_answer=not_bad)
    async with harness.Host(after.store, lambda _: agent, resume=False) as host:
        assert (await host.wait("s", input_id="m1")).text == "good"
    assert "it is bad." in after.seen()[-1]
    assert await after.breaches() == []


async def test_an_accepted_answer_is_not_judged_again(rig, autojump_clock):
    await rig.agent("good", validate_answer=not_bad).run("Go.", session="s")
    assert (await rig.agent(validate_answer=hang).run(session="s")).text == "good"


async def test_an_earlier_message_gets_only_an_answer_that_passed(rig, autojump_clock):
    async def slow(answer, deps):
        await trio.sleep(10)
        await not_bad(answer, deps)

    async with rig.agent("bad", "first", "unjudged", "third", validate_answer=slow).open("s") as session:
        await session.send("One.", input_id="m1")
        await session.wait()
        await session.send("Two.", input_id="m2")
        await trio.sleep(5)
        await session.send("Three.", input_id="m3")
        results = [await session.wait(input_id=name) for name in ("m1", "m2", "m3")]
    assert [(r.status, r.text) for r in results] == [("done", "first"), ("stopped", ""), ("done", "third")]
    assert len(await rig.records("answer_accepted")) == 2
