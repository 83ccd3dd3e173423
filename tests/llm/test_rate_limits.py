"""A rate limit is told from other failures, so that the sessions of a model can back off together."""

import pytest

from harness.llm.failures import from_event, from_status


@pytest.mark.parametrize(
    ("failure", "limited"),
    [
        (from_status(429, {}, b"slow down"), True),
        (from_status(429, {}, b'{"error": {"code": "insufficient_quota"}}'), False),
        (from_status(500, {}, b""), False),
        (from_event({"type": "rate_limit_error"}), True),
        (from_event({"code": 429}), True),
        (from_event({"type": "overloaded_error"}), False),
    ],
)
def test_only_a_passing_rate_limit_is_marked(failure, limited):
    assert failure.rate_limited == limited
