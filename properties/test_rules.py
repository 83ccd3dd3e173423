"""The core's small rules, over more cases than plans and walks reach."""

import json
from itertools import permutations, product
from random import Random
from typing import get_args
from xml.etree import ElementTree

import pytest

from harness import errors
from harness.core import admission, calls, history, lifecycle, prompts, retry, wait_state
from harness.core.arguments import parse_arguments
from harness.core.input_ids import InputIds
from harness.core.state import CallState, State
from harness.records.content import Text, ToolCall
from harness.records.inputs import Message
from harness.records.log import Setup, Waiting
from harness.records.requests import Failure, ResultItem, ToolSpec, UserItem
from harness.records.settings import Settings
from harness.records.usage import Usage
from harness.testing.spec import arguments, wording
from harness.testing.spec.conversation import Conversation
from harness.testing.spec.decisions.eviction import is_message
from harness.testing.spec.decisions.timers import retry_wait
from harness.testing.spec.session import Session
from properties.lockstep.draw import Draw

PIECES = [
    *(
        "<",
        "</",
        "[",
        "]",
        ">",
        " ",
        "\n",
        "\u200b",
        "\ufeff",
        "x" * 30,
        '"',
        "harness",
        "HARNESS",
        "tool_output",
    ),
    *(
        "[harness]",
        "<tool_output",
        "</document>",
        "< / Document >",
        "<tool_call>",
        "<tool_use>",
        "<function=",
    ),
    *("<function_calls>", "<invoke name=", "[TOOL_CALLS]", "</invoke>", "</function_calls>", "</tool_use>"),
]


def texts(count):
    random = Random(count)
    return ["".join(random.choices(PIECES, k=random.randint(0, 5))) for _ in range(count)]


def test_marks_and_calls_are_found_in_text_as_specified():
    for text in texts(4000):
        assert prompts.inert(text) == wording.escaped(text)
        assert prompts.is_call_in_text(text) == wording.is_call_as_text(text)
        assert prompts.is_from_user(item := UserItem((Text(text),))) == is_message(item)
        assert prompts.server_ended("c1", text) == wording.server_ended("c1", text)


def test_foreign_text_cannot_leave_its_tags():
    for text in texts(300):
        escaped = wording.escaped(text)
        assert (
            prompts.recalled("c1", "k", text)
            == f'<tool_output recalled="c1" kind="k">\n{escaped}\n</tool_output>'
        )
        assert prompts.agents_md_changed(text).endswith(f"ones:\n{escaped}" if text else "none applies.")
        opening, _, rest = prompts.text_file(name := text.replace("\n", ""), text).partition("\n")
        assert ElementTree.fromstring(f"{opening}</document>").get("name") == wording.escaped(name)
        assert "".join(rest.lower().split()).count("</document>") == 1
        assert rest.replace("&lt;", "<") == f"{escaped}\n</document>".replace("&lt;", "<")
        opening, _, rest = prompts.agents_md(name, text).partition("\n")
        assert ElementTree.fromstring(f"{opening}</agents_md>").get("directory") == name
        assert rest == f"{text}\n</agents_md>"
        assert prompts.without_preamble(f"{prompts.PREAMBLE}\n\nx{text}") == f"x{text}"


@pytest.mark.parametrize(
    ("workspace", "repository", "words"),
    [("/a", "", ""), ("/a", "/a", ", a repository's root"), ("/a/b", "/a", ", in the repository /a")],
)
def test_the_model_is_told_where_it_works(workspace, repository, words):
    place = prompts.place(workspace.encode().decode(), repository, "Linux")
    assert place == f"The workspace is {workspace}{words}. The system is Linux. "


@pytest.mark.parametrize("kept", [True, False])
def test_the_model_is_told_whether_processes_are_ended(kept):
    assert ("they are ended" in prompts.left_running(kept=kept)) is not kept


def test_arguments_are_read_as_specified():
    def read(parse, text):
        try:
            return parse(text)
        except (errors.ToolError, ValueError) as error:
            return str(error)

    values = ["1", "1.5", "NaN", "1e999", '"\\ud800"', '{"\\udc00": 1}', "[]", "{}", "", " ", "[1"]
    for value, depth, wrap in product(values, [0, 1, 63, 64, 65, 66], ["[{}]", '{{"a": {}}}']):
        for level in range(depth):
            value = (wrap if level < depth - 1 else '{{"a": {}}}').format(value)
        assert read(parse_arguments, value) == read(arguments.parsed, value)


def test_a_name_is_corrected_only_if_its_letter_case_leaves_one_tool():
    names = ["read", "Read", "READ", "write"]
    for tools, name in product((each for n in range(4) for each in permutations(names, n)), names):
        state = State(setup=Setup("a", "", tuple(ToolSpec(each, "", {}) for each in tools)))
        meant = {each for each in tools if (each == "write") == (name == "write")}
        (call,) = calls.name_calls(state, (ToolCall(name, "{}", "w1"),))
        assert {call.name} == (meant if len(meant) == 1 else {name})


def test_retries_wait_as_specified():
    one = Random(0).choice
    for _ in range(6000):
        kind, asked = one(["retryable"] * 5 + ["final"]), one([None, None, None, 0, 4, 10, 11, 600, 600.5])
        attempt = one([1, 1, 2, 3, 4, 5, 6, 7, 8, 40])
        billed, reached = min(attempt, one([0, 0, 5, 6, 7])), one([True, True, False])
        failures = [Failure(kind, "", asked, n < billed, unreachable=True) for n in range(attempt)]
        settings, elapsed = (
            Settings(max_attempts=one([None, None, 2, 50])),
            one([0, 6, 9.5, 10, 10.5, 300, 301]),
        )
        facts = {"attempt": attempt, "billed": billed, "elapsed": elapsed, "reached": reached}
        facts |= one([{}, {"has_fallback": True}])
        waits = tuple(retry.retry_delay(failures[-1], settings, jitter=each, **facts) for each in (1, 0))
        wanted = retry_wait(failures, settings, elapsed, ever_answered=reached, has_fallback=len(facts) > 4)
        assert waits == (wanted or (None, None))


def test_only_a_failure_that_can_pass_is_transient():
    passing = [
        errors.ServiceUnavailable,
        errors.SessionBusy,
        errors.StorageError,
        ConnectionError,
        TimeoutError,
    ]
    lasting = [
        errors.LogError,
        errors.ConfigError,
        errors.InputError,
        errors.SessionClosed,
        OSError,
        KeyError,
    ]
    assert [kind for kind in passing + lasting if retry.is_transient(kind("why"))] == passing
    for transient in (True, False):
        assert retry.is_transient(errors.ModelError("why", "s", Usage(), transient)) is transient


def test_the_phases_follow_each_other_as_specified():
    for phase, trigger in product(get_args(lifecycle.Phase), get_args(lifecycle.Trigger)):
        ours, theirs = lifecycle.Lifecycle(phase), Session(phase=phase)
        ours.advance(trigger)
        theirs._advance(trigger)
        assert ours.phase == theirs.phase


def test_a_session_is_due_from_its_first_deadline():
    calls = {str(until): CallState("c", "t", "{}", 1, wait=Waiting("c", until)) for until in (7, 5, 9)}
    for phase, now in product(get_args(lifecycle.Phase), (4, 5, 6)):
        state = State(calls=calls, lifecycle=lifecycle.Lifecycle(phase))
        assert wait_state.is_due(state, now) == (phase == "active" and now >= 5)
    assert not wait_state.is_due(State(), 9)


def test_a_history_is_taken_once():
    for seed in range(40):
        first, other, conversation = Draw(seed).history(), Draw(seed + 1).history(), Conversation()
        conversation.begin_with(first)
        ids = [item.wire_id for item in conversation.items if isinstance(item, ResultItem)]
        assert list(history.result_ids(first)) == ids
        with_it, without = Message((Text("Hi"),), history=first), Message((Text("Hi"),))
        assert admission.without_repeated_history(with_it, None) == with_it
        for message in (with_it, without):
            assert admission.without_repeated_history(message, history.digest(first)) == without
        for begun_with in (other, ()):
            with pytest.raises(errors.InputError):
                admission.without_repeated_history(with_it, history.digest(begun_with))


def test_input_ids_are_a_set_however_often_they_are_packed():
    random = Random(0)
    names = ["".join(each) for size in range(4) for each in product('a"\né', repeat=size)]
    for _ in range(20):
        ids, model = InputIds(), set()
        for name in random.choices(names, k=30):
            ids.add(name)
            model.add(name)
            ids = InputIds(ids.pack()) if random.random() < 0.3 else ids
            assert (sorted(ids), len(ids)) == (sorted(model), len(model))
            assert {each for each in [*names, 5] if each in ids} == model
        assert ids.pack().splitlines() == sorted(json.dumps(each).encode() for each in model)
        assert ids | {"new"} == model | {"new"}
