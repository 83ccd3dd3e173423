"""The shape of a session: sizes and durations, and no content."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import cattrs
from attrs import field, frozen
from cattrs.cols import homogenous_tuple_structure_factory

from harness.records.codec import strict_converter

MAX_BYTES = 32 * 2**20
MAX_STEPS = 20_000
MAX_CALLS = 1_000
"""The most calls in one step."""
MAX_TOTAL_CALLS = 100_000
MAX_TOKENS = 900_000
MAX_SECONDS = 90 * 24 * 3600
"""The limit for one wait, and for all calls together. Heartbeats and polls make long ones slow to replay."""
MAX_TOTAL_TOKENS = 50_000_000
ITEM = re.compile(r"[ratu]\d{1,6}\.\d{1,4}")
"""`r4.0` is the result of step 4's first call, `a4.0` its arguments, `t4.0` the reply and `u4.0` the user."""


class WorkloadError(Exception):
    """A workload is invalid. The message names the workload and the problem."""


def _up_to(most: int) -> Callable[[Any, "attrs.Attribute[Any]", float], None]:
    def check(_: object, attribute: "attrs.Attribute[Any]", value: float) -> None:
        if not 0 <= value <= most:
            raise ValueError(f"{attribute.name} must be from 0 to {most:,}, not {value}")

    return check


_TOKENS, _SECONDS = _up_to(MAX_TOKENS), _up_to(MAX_SECONDS)


@frozen
class Call:
    run_s: float = field(validator=_SECONDS)
    result_tokens: int = field(validator=_TOKENS)


@frozen(kw_only=True)
class Step:
    """One useful reply, and the user's action before it."""

    user_wait_s: float = field(default=0.0, validator=_SECONDS)
    user_tokens: int = field(default=0, validator=_TOKENS)
    model_s: float = field(validator=_SECONDS)
    output_tokens: int = field(validator=_TOKENS)
    reasoning_tokens: int = field(default=0, validator=_TOKENS)
    """A part of `output_tokens`."""
    calls: tuple[Call, ...] = ()
    needs: tuple[int, ...] | None = None
    """The calls whose results it needs, counted from 0 through the workload. By default, all earlier ones.

    It never comes before an earlier step that has no `needs`.
    """

    def __attrs_post_init__(self) -> None:
        if self.reasoning_tokens > self.output_tokens:
            raise ValueError("reasoning_tokens is a part of output_tokens, so it cannot be larger")
        if len(self.calls) > MAX_CALLS:
            raise ValueError(f"a step may have {MAX_CALLS:,} calls, not {len(self.calls):,}")
        if self.needs is not None and (self.user_tokens or self.user_wait_s or not self.calls):
            raise ValueError("a step with needs must have calls, and no user_tokens or user_wait_s")


@frozen
class Reuse:
    """What one step's reply was made of, and which earlier items its calls quote."""

    thinking_tokens: int = field(default=0, validator=_TOKENS)
    argument_tokens: tuple[int, ...] = ()
    quotes: tuple[tuple[str, ...], ...] = ()
    """For each quoted name or line, the items that hold it, oldest first."""

    def __attrs_post_init__(self) -> None:
        if not all(0 <= tokens <= MAX_TOKENS for tokens in self.argument_tokens):
            raise ValueError(f"argument_tokens must be from 0 to {MAX_TOKENS:,}")
        if wrong := [name for holders in self.quotes for name in holders if not ITEM.fullmatch(name)]:
            raise ValueError(f"{wrong[0]!r:.40} is not an item's name, such as r4.0")


@frozen
class Workload:
    prompt_tokens: int = field(validator=_TOKENS)
    """The tokens in the instructions and tools."""
    steps: tuple[Step, ...]
    reuse: tuple[Reuse, ...] = ()
    """One for each step. Without them, nothing is ever recalled."""

    def __attrs_post_init__(self) -> None:
        if len(self.reuse) not in (0, len(self.steps)):
            raise ValueError(f"reuse must have an entry for each step, and has {len(self.reuse):,}")
        if not 0 < len(self.steps) <= MAX_STEPS:
            raise ValueError(f"there must be 1 to {MAX_STEPS:,} steps, not {len(self.steps):,}")
        every = [call for step in self.steps for call in step.calls]
        if len(every) > MAX_TOTAL_CALLS:
            raise ValueError(f"there may be {MAX_TOTAL_CALLS:,} calls in all, not {len(every):,}")
        if sum(call.run_s for call in every) > MAX_SECONDS:
            raise ValueError(f"the calls may run for {MAX_SECONDS:,} s in all")
        said = sum(step.user_tokens + step.output_tokens for step in self.steps)
        if said + sum(call.result_tokens for call in every) > MAX_TOTAL_TOKENS:
            raise ValueError(f"the steps may add {MAX_TOTAL_TOKENS:,} tokens in all")
        for index, (step, calls) in enumerate(self.numbered()):
            if wrong := [number for number in step.needs or () if not 0 <= number < calls.start]:
                raise ValueError(f"steps[{index}] needs call {wrong[0]}, which no earlier step makes")

    def numbered(self) -> Iterator[tuple[Step, range]]:
        """Each step, with the numbers of its calls."""
        start = 0
        for step in self.steps:
            yield step, range(start, start := start + len(step.calls))

    @property
    def critical_path(self) -> float:
        """The wall time if every reply began the moment that it could, however many ran at once."""
        ends: list[float] = []
        earliest = latest = 0.0
        for index, step in enumerate(self.steps):
            if step.needs is None:
                earliest = latest + (step.user_wait_s if index else 0)
            replied = max([earliest, *(ends[number] for number in step.needs or ())]) + step.model_s
            mine = [replied + call.run_s for call in step.calls]
            ends += mine
            latest = max([latest, replied, *mine])
        return latest


def _only(kind: type, wanted: str, read: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(value: Any, cls: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"expected {wanted}, got {json.dumps(value):.40}")
        return read(value, cls)

    return checked


_converter = strict_converter(omit_if_default=True)
_converter.register_structure_hook_factory(
    lambda cls: getattr(cls, "__origin__", None) is tuple,
    lambda cls: _only(list, "a list", homogenous_tuple_structure_factory(cls, _converter)),
)
# A workload may say where it came from, but a misspelt field of a step would silently change the bill.
for _cls in (Call, Step, Reuse, Workload):
    _read = cattrs.gen.make_dict_structure_fn(
        _cls, _converter, _cattrs_forbid_extra_keys=_cls is not Workload
    )
    _converter.register_structure_hook(_cls, _only(dict, "an object", _read))


def dumps(workload: Workload) -> str:
    return json.dumps(_converter.unstructure(workload))


def load(path: Path) -> dict[str, Workload]:
    """Load one file, or a directory's .json files in name order."""
    try:
        files = [path] if not path.is_dir() else sorted(filter(_is_workload, path.iterdir()))
        if not files:
            raise WorkloadError(f"{str(path)!r} holds no .json file")
        stems = [file.stem for file in files]
        return {file.stem if stems.count(file.stem) == 1 else file.name: _read_file(file) for file in files}
    except OSError as error:
        raise WorkloadError(f"cannot read {error.filename!r}: {error.strerror}") from error


def _is_workload(file: Path) -> bool:
    return file.suffix.lower() == ".json" and not file.name.startswith(".")


def _read_file(file: Path) -> Workload:
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        return _converter.structure(json.loads(data), Workload)
    except cattrs.BaseValidationError as error:
        problem = cattrs.transform_error(error, format_exception=_reason)[0].replace(" @ $", " at $")
    except (ValueError, TypeError, RecursionError) as error:
        problem = str(error)
    raise WorkloadError(f"{str(file)!r} is not a workload: {problem}")


def _reason(error: BaseException, _: type | None) -> str:
    if isinstance(error, cattrs.ForbiddenExtraKeysError):
        return f"unknown field {min(error.extra_fields)!r:.40}"
    return "a field is missing" if isinstance(error, KeyError) else str(error)
