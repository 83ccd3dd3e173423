"""The `Store` contract, as a reusable test suite."""

from harness.testing.store_conformance.listings import ListingTests
from harness.testing.store_conformance.logs import LogTests
from harness.testing.store_conformance.owners import OwnerTests
from harness.testing.store_conformance.sessions import SessionTests
from harness.testing.store_conformance.sharing import SharingTests


class StoreConformance(LogTests, OwnerTests, SessionTests, ListingTests, SharingTests):
    """Tests that a `Store` behaves as the harness requires.

    Subclass it under a name that starts with `Test`, and define a pytest fixture named `store` that returns
    an empty store. Each test runs in its own `trio.run`, and fails after 60 seconds.

    Also define `reopen(self, store)`, which returns a new instance over the same storage. Without it, the
    test of two instances in one process is skipped, and other processes use a forked copy of `store`.

    The suite kills processes and cannot cut the power, so it does not check that appends reach the disk.
    """
