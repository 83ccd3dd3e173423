"""The owner's side of the letters, one letter at a time."""

from contextlib import ExitStack, asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import trio

import harness
from harness.actors.listening import listen
from harness.logs import letters
from harness.logs.addresses import session_address
from harness.logs.events import EventBroadcaster
from harness.logs.letters import Accepted, Ask, AtRest, Offer, Ready, Refused, Working
from harness.protocols import Input, Text
from harness.records.codec import encode
from harness.records.inputs import Compact, HardStop, Message
from harness.stores.relays import MemoryRelay

HELLO = Message((Text("Hello."),))


class Owner:
    """A session that takes a second to answer each input with `outcome`, and a process that writes to it."""

    def __init__(self):
        self.id, self.takes_inputs, self.state = "s", True, SimpleNamespace(seq=1)
        self.relay, self.events, self.rests = MemoryRelay(), EventBroadcaster(), trio.Event()
        self.outcome, self.received, self.waiters = True, [], 0

    async def receive(self, submission):
        assert trio.lowlevel.currently_ki_protected()  # Ctrl-C is for the session's caller.
        self.received.append(submission.input_id)
        await trio.sleep(1)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    async def rest(self):
        assert trio.lowlevel.currently_ki_protected()
        self.waiters += 1
        try:
            await self.rests.wait()
        finally:
            self.waiters -= 1
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return SimpleNamespace(status="done", seq=7)

    @asynccontextmanager
    async def open(self):
        with ExitStack() as stack:
            self.mailbox = stack.enter_context(self.relay.listen("me"))
            async with trio.open_nursery() as self.tasks:
                self.tasks.start_soon(listen, self, self.relay, self.events)
                await trio.sleep(0.001)
                yield
                self.tasks.cancel_scope.cancel()

    async def mail(self, seconds=0.001):
        await trio.sleep(seconds)
        arrived = []
        with suppress(trio.WouldBlock):
            while True:
                arrived.append(letters.read(self.mailbox.receive_nowait()))
        return arrived

    async def ask(self, wish="input"):
        await letters.post(self.relay, session_address("s"), Ask("me", wish))
        return await self.mail()

    async def offer(self, address, payload=HELLO, sender="me"):
        item = payload if isinstance(payload, dict) else encode(Input(f"from {sender}", payload))
        await letters.post(self.relay, address, Offer(sender, item))
        await trio.sleep(0.001)

    async def address(self):
        (ready,) = await self.ask()
        return ready.owner


@pytest.fixture
def owner(caplog):
    yield Owner()
    assert not caplog.get_records("call")


@pytest.mark.parametrize("new", [True, False])
async def test_a_repeated_offer_is_judged_once_and_its_answer_is_kept_for_ten_minutes(
    owner, autojump_clock, new
):
    owner.outcome = new
    async with owner.open():
        await owner.relay.post(session_address("s"), b"from a later release")
        await owner.offer(address := await owner.address())
        await owner.offer(address)
        assert await owner.ask() == [Working()]
        assert await owner.mail(1) == [Accepted(new)]
        await trio.sleep(598)
        await owner.offer(address)
        assert (await owner.ask(), owner.received) == ([Accepted(new)], ["from me"])
        await trio.sleep(3)
        await owner.offer(address, sender="another")
        assert await owner.ask() == [Ready(address)]


async def test_a_session_that_is_about_to_close_takes_no_offer(owner, autojump_clock):
    async with owner.open():
        address, owner.takes_inputs = await owner.address(), False
        await owner.offer(address)
        assert (await owner.ask(), owner.received) == ([Working()], [])
        owner.takes_inputs = True
        assert await owner.ask() == [Ready(address)]


@pytest.mark.parametrize(("new", "answers"), [(True, []), (False, [Accepted(False)])])
async def test_only_a_repeated_stop_is_answered(owner, autojump_clock, new, answers):
    owner.outcome = new
    async with owner.open():
        await owner.offer(await owner.address(), HardStop())
        assert await owner.mail(5) == answers


@pytest.mark.parametrize(
    ("payload", "seq", "outcome", "kind", "says"),
    [
        (HELLO, 0, harness.InputError("too long"), "InputError", "too long"),
        (HELLO, 1, KeyError("of the inbox"), "HarnessError", "the owner raised KeyError"),
        ({"type": "from a later release"}, 1, True, "InputError", "a release that cannot read this"),
        (Compact(), 0, True, "SessionNotFound", "there is no session s"),
    ],
)
async def test_a_refusal_reaches_the_sender_with_its_cause(
    owner, autojump_clock, payload, seq, outcome, kind, says
):
    owner.state.seq, owner.outcome = seq, outcome
    async with owner.open():
        await owner.offer(address := await owner.address(), payload)
        (refusal,) = await owner.mail(5)
    assert refusal == Refused(address, kind, refusal.message)
    assert says in refusal.message


@pytest.mark.parametrize(("outcome", "told"), [(True, [AtRest("done", 7)]), (harness.SessionClosed(""), [])])
async def test_a_waiter_is_served_once_and_for_as_long_as_it_asks(owner, autojump_clock, outcome, told):
    owner.outcome = outcome
    async with owner.open():
        for _ in range(3):
            await owner.ask("rest")
            await trio.sleep(4.5)
            assert owner.waiters == 1
        await trio.sleep(1)
        assert owner.waiters == 0
        await owner.ask("rest")
        owner.rests.set()
        assert await owner.mail() == told


async def test_a_watcher_gets_numbered_letters_with_each_piece_once_until_the_session_closes(
    owner, autojump_clock
):
    owner.events.delta("So far")
    async with owner.open():
        news = await owner.ask("watch")
        owner.events.delta(" and")
        owner.events.delta(" more")
        assert await owner.mail(0.02) == []
        news += await owner.mail(0.02)
        assert await owner.mail(0.9) == []
        news += await owner.mail(0.2)
        owner.tasks.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            news += await owner.mail()
    assert [(each.number, [event.text for event in each.events], each.last) for each in news] == [
        (0, ["So far"], False),
        (1, [" and", " more"], False),
        (2, [], False),
        (3, [], True),
    ]
    assert not owner.events.taps


@pytest.mark.parametrize("fails", [False, True])
async def test_a_relay_that_hangs_or_fails_holds_up_the_closing_for_two_seconds_at_most(
    owner, autojump_clock, fails
):
    async def post(address, message):
        await trio.sleep(0 if fails else 1000)
        raise harness.StorageError("the relay is down")

    async with owner.open():
        await owner.ask("watch")
        owner.relay.post, began = post, trio.current_time()
    assert trio.current_time() - began == pytest.approx(0 if fails else 2)


async def test_ctrl_c_is_not_raised_while_the_relay_is_used(owner, autojump_clock):
    def watched(address):
        protected.append(trio.lowlevel.currently_ki_protected())
        return plain_listen(address)

    async def post(address, message):
        if address == "me":
            protected.append(trio.lowlevel.currently_ki_protected())
        await plain_post(address, message)

    protected, plain_listen, plain_post = [], owner.relay.listen, owner.relay.post
    owner.relay.listen, owner.relay.post = watched, post
    async with owner.open():
        await owner.ask()
    assert protected == [False, True, True, True]  # The first is the test's own mailbox.
