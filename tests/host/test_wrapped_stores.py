"""A store that wraps or extends a built-in one is not bypassed."""

import pytest
from attrs import evolve

import harness
from harness.protocols import Relay
from tests.host.kit import Desk, messages, until


class Tenant:
    """Keeps one tenant's sessions under a prefix, and forwards whatever it does not know."""

    def __init__(self, inner, prefix):
        self.inner, self.prefix = inner, prefix

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def _inside(self, owner):
        return evolve(owner, session_id=self.prefix + owner.session_id)

    async def acquire(self, session_id, *, create):
        return evolve(
            await self.inner.acquire(self.prefix + session_id, create=create), session_id=session_id
        )

    async def append(self, owner, commit):
        await self.inner.append(self._inside(owner), commit)

    async def release(self, owner):
        await self.inner.release(self._inside(owner))

    def read(self, session_id, **options):
        return self.inner.read(self.prefix + session_id, **options)

    async def sessions(self):
        mine = (info for info in await self.inner.sessions() if info.id.startswith(self.prefix))
        return [evolve(info, id=info.id.removeprefix(self.prefix)) for info in mine]


async def test_a_tenant_lists_and_resumes_its_own_sessions(store, autojump_clock):
    ann, bob, desk = Tenant(store, "ann-"), Tenant(store, "bob-"), Desk(idempotent=True)
    async with harness.Host(bob, desk) as host:
        await host.send("private", "hello")
        await host.wait("private")
    async with harness.Host(ann, desk, detach_timeout=0) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
        assert [entry.id for entry in (await host.sessions()).sessions] == ["s"]
    desk.gate.set()
    async with harness.Host(ann, desk):
        await until(lambda: desk.ended)


async def test_a_message_never_reaches_another_tenant_s_session_of_the_same_id(store, autojump_clock):
    ann, bob, desk = Tenant(store, "ann-"), Tenant(store, "bob-"), Desk()
    await ann.acquire("s", create=True)
    async with harness.Host(ann, desk) as hers, harness.Host(bob, desk, detach_timeout=0) as his:
        await his.send("s", "use work")
        with pytest.raises(harness.SessionBusy):
            await hers.send("s", "my password")
    assert await messages(bob, "s") == ["use work"]


class Encrypting(harness.MemoryStore):
    async def append(self, owner, commit):
        await super().append(owner, commit)


class Counting(Encrypting):
    relay: Relay


@pytest.mark.parametrize("kind", [Encrypting, Counting])
async def test_a_subclass_that_changes_commits_has_the_relay_only_if_it_says_so(kind, autojump_clock):
    store, desk = kind(), Desk()
    async with harness.Host(store, desk, detach_timeout=0) as owner, harness.Host(store, desk) as other:
        await owner.send("s", "use work")
        if kind is Counting:
            assert await other.send("s", "hurry")
        else:
            with pytest.raises(harness.SessionBusy):
                await other.send("s", "hurry")
