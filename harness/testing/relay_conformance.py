"""The `Relay` contract, as a reusable test suite."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any

import trio

from harness.protocols import Connectable, Relay
from harness.util.exceptions import ungrouped

TIMEOUT = 60


def _trio_test(test: Callable[[Any, Relay], Awaitable[None]]) -> Callable[[Any, Any], None]:
    async def connected(self: object, store: Any) -> None:
        async with AsyncExitStack() as stack:
            if isinstance(store, Connectable):
                store = await stack.enter_async_context(store.connect())
            with trio.fail_after(TIMEOUT), ungrouped():
                await test(self, store.relay)

    def run(self: object, store: Any) -> None:
        trio.run(connected, self, store)

    del wraps(test)(run).__wrapped__  # pytest must see the argument `store`.
    return run


async def _expect(mailbox: trio.abc.ReceiveChannel[bytes], *expected: bytes) -> None:
    found = tuple([await mailbox.receive() for _ in expected])
    if found != expected:
        raise AssertionError(f"expected {expected!r:.500}, but found {found!r:.500}")


def _address() -> str:
    return secrets.token_hex(16)


class RelayConformance:
    """Tests that the `relay` of a store keeps the `Relay` contract while nothing fails.

    Subclass it in a pytest module, under a name that starts with `Test`, and give it a `store` fixture.
    """

    @_trio_test
    async def test_messages_arrive_once_and_in_order(self, relay: Relay) -> None:
        messages = [b"%d" % number for number in range(30)]
        with relay.listen(address := _address()) as mailbox:
            for batch in (messages, [b"last"]):
                for message in batch:
                    await relay.post(address, message)
                await _expect(mailbox, *batch)

    @_trio_test
    async def test_any_bytes_arrive_whole(self, relay: Relay) -> None:
        with relay.listen(address := _address()) as mailbox:
            for message in (b"", bytes(range(256)), b"large " * 2**19):
                await relay.post(address, message)
                await _expect(mailbox, message)

    @_trio_test
    async def test_a_listener_gets_only_the_messages_for_its_address(self, relay: Relay) -> None:
        with relay.listen(one := _address()) as first, relay.listen(other := _address()) as second:
            await relay.post(_address(), b"for nobody")
            await relay.post(other, b"second")
            await relay.post(one, b"first")
            await _expect(first, b"first")
            await _expect(second, b"second")

    @_trio_test
    async def test_an_address_passes_to_its_next_listener(self, relay: Relay) -> None:
        address = _address()
        for message in (b"one", b"two"):
            with relay.listen(address) as mailbox:
                await relay.post(address, message)
                await _expect(mailbox, message)

    @_trio_test
    async def test_a_cancelled_receive_loses_nothing(self, relay: Relay) -> None:
        with relay.listen(address := _address()) as mailbox:
            with trio.move_on_after(0.01):
                await mailbox.receive()
            await relay.post(address, b"late")
            with trio.move_on_after(0):
                await mailbox.receive()
            await _expect(mailbox, b"late")
