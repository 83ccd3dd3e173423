"""Every record comes back from a line of the log as it went in. The cases are drawn from its type."""

import types
from collections.abc import Mapping
from functools import cache
from typing import Literal, Union, get_args, get_origin, get_type_hints

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.records.inputs import Input, Payload
from harness.records.log import Commit, Record
from harness.stores import decode_commit, framing

pytestmark = pytest.mark.search

AWKWARD = ["", "None", "é😀", "\0\r\n\u2028", '\n{"crc": "', "half \ud83d", "\\ud83d"]
SCALARS = {
    str: st.sampled_from(AWKWARD) | st.text('a"\\ \x1b\x7fé\ufeff', max_size=5),
    int: st.integers(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bool: st.booleans(),
    type(None): st.none(),
    bytes: st.nothing(),  # An image's bytes go beside the log.
}
json_values = st.recursive(
    st.one_of(*SCALARS.values()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(SCALARS[str], inner, max_size=2),
    max_leaves=3,
)


@cache
def values_of(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return st.one_of(*map(values_of, arguments))
    if origin is Literal:
        return st.sampled_from(arguments)
    if origin is tuple:
        return st.lists(values_of(arguments[0]), max_size=2).map(tuple)
    if origin is Mapping:
        return st.dictionaries(st.just("type") | SCALARS[str], json_values, max_size=2)
    if origin is dict:
        return st.dictionaries(*map(values_of, arguments), max_size=2)
    if attrs.has(hint):
        hints = get_type_hints(hint)
        return st.builds(hint, **{f.alias: values_of(hints[f.name]) for f in attrs.fields(hint) if f.init})
    return SCALARS[hint]


RECORDS = {kind.tag: values_of(kind) for kind in get_args(Record)} | {
    f"input {kind.tag}": st.builds(Input, SCALARS[str], values_of(kind)) for kind in get_args(Payload)
}


@pytest.mark.parametrize("kind", RECORDS)
@settings(max_examples=10)
@given(st.data())
def test_a_record_survives_the_log(kind, data):
    commit = Commit(1, 1.5, (data.draw(RECORDS[kind]),))
    link, line = framing.extend(framing.Link(0), commit)
    assert line.count(b"\n") == line.count(framing.MARK) == 1
    assert framing.verify(line) == link
    assert decode_commit(line, "here") == commit
