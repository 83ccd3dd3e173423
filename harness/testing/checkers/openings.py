"""Splits the observations of a session by the times that it was opened."""

from collections.abc import Iterator, Sequence

from attrs import define, field

from harness.records.log import Closed, Commit
from harness.testing.checkers import observations as saw


@define(eq=False)
class Opening:
    """One process's hold on a session, as far as the log has kept what it wrote."""

    began: float
    configured: saw.Configured | None
    events: list[saw.Observation] = field(factory=list)
    """In order. Each commit of the log is here once, as it was offered."""
    ended: float = 0.0
    before: list[saw.Observation] = field(factory=list)
    """What its process saw of the session since it last held it."""
    steady: bool = True
    """The store took no time and nothing failed, so each decision has an exact time."""
    watched: bool = False
    """A caller of the plan held it, and so every request to detach was observed."""
    whole: bool = True
    """The log has kept every commit that the process made."""

    @property
    def offered(self) -> Iterator[saw.Offered]:
        return (each for each in self.events if isinstance(each, saw.Offered))


def openings(session: str, commits: Sequence[Commit], everything: Sequence[saw.Observation]) -> list[Opening]:
    stored = {commit.seq: commit for commit in commits}
    offers = (each for each in everything if isinstance(each, saw.Offered) and each.session == session)
    kept = {each.commit.seq: each for each in offers if stored.get(each.commit.seq) == each.commit}
    found: list[Opening] = []
    held: dict[int, Opening] = {}
    configured: dict[int, saw.Configured] = {}
    unheld: dict[int, list[saw.Observation]] = {}
    troubled: set[int] = set()
    writer: Opening | None = None
    for each in everything:
        opening = held.get(each.life)
        if opening:
            opening.ended = each.at
        match each:
            case saw.Configured():
                configured[each.life] = each
            case saw.FaultInjected() if not each.kind.startswith(("kill", "power")):
                troubled.add(each.life)
                for open_now in held.values():
                    open_now.steady = False
            case _ if each.session != session:
                pass
            case saw.Acquired():
                agent = configured.get(each.life)
                steady = bool(agent and agent.steady) and each.life not in troubled
                held[each.life] = Opening(each.at, agent, [], each.at, unheld.pop(each.life, []), steady)
                found.append(held[each.life])
            case saw.Released():
                held.pop(each.life, None)
            case saw.Offered() if opening and kept.get(each.commit.seq) is not each:
                opening.whole = False
            case saw.Offered() if opening and _goes_on(each, opening, writer):
                assert writer
                since = found.index(writer) + 1
                writer.events += [
                    *(event for later in found[since:] for event in later.before + later.events),
                    each,
                ]
                del found[since:]
                held[each.life] = writer
            case _ if opening:
                writer = opening if isinstance(each, saw.Offered) else writer
                opening.watched |= isinstance(each, saw.Shown)
                opening.events.append(each)
            case saw.Asked() | saw.Replied() | saw.Finished() | saw.Detaching():
                unheld.setdefault(each.life, []).append(each)
    return found


def _goes_on(offer: saw.Offered, opening: Opening, writer: Opening | None) -> bool:
    """After a storage error, a process takes the lock again and goes on, with no record of a crash."""
    if writer is None or writer is opening or getattr(offer.commit.records[0], "kind", "") == "crash":
        return False
    *_, last = writer.offered
    return last.life == offer.life and not isinstance(last.commit.records[-1], Closed)
