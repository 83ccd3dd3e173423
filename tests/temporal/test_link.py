"""A server that is busy, against one that refuses or is gone."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from temporalio.service import RPCError, RPCStatusCode

from harness.temporal.link import retry_rpc

ABORTED = RPCError("workflow update was aborted", RPCStatusCode.UNAVAILABLE, b"")


def ask(*answers, health=None):
    temporal = SimpleNamespace(service_client=SimpleNamespace(check_health=AsyncMock(side_effect=health)))
    return asyncio.run(retry_rpc(temporal, AsyncMock(side_effect=answers)))


def test_what_a_living_server_drops_is_repeated():
    assert ask(ABORTED, None, "answer") == "answer"


def test_a_server_that_is_gone_or_refuses_is_reported():
    with pytest.raises(RPCError, match="connection refused"):
        ask(ABORTED, "answer", health=RPCError("connection refused", RPCStatusCode.UNAVAILABLE, b""))
    with pytest.raises(RPCError, match="not allowed"):
        ask(RPCError("not allowed", RPCStatusCode.PERMISSION_DENIED, b""), "answer")
