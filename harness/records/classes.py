"""attrs' `define` and `frozen`, but a class's comparison, hash and `repr` are generated when first used.

Generating them is over half the cost of defining a class, and most programs use few of them.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["define", "frozen"]

_GENERATED = ("__eq__", "__hash__", "__repr__")


def _define(cls: type | None = None, *, frozen: bool = False, **options: Any) -> Any:
    if cls is None:
        return partial(_define, frozen=frozen, **options)
    if options.keys() - {"kw_only"} or any(name in vars(cls) for name in _GENERATED):
        return attrs.define(cls, frozen=frozen, **options)
    made = attrs.define(cls, frozen=frozen, eq=False, repr=False, **options)
    for name in _GENERATED:
        setattr(made, name, _on_first_use(made, name) if frozen or name != "__hash__" else None)
    return made


def _on_first_use(cls: type, name: str) -> Callable[..., Any]:
    """The methods that attrs writes depend only on the fields, so those of a twin class will do."""

    def method(*arguments: object) -> Any:
        if vars(cls)[name] is method:
            fields = {
                each.name: attrs.field(eq=each.eq_key or each.eq, hash=each.hash, repr=each.repr)
                for each in attrs.fields(cls)
            }
            hashable = cls.__hash__ is not None
            twin = attrs.make_class(cls.__name__, fields, frozen=hashable, eq=True, init=False, order=False)
            for each in _GENERATED:
                setattr(cls, each, vars(twin)[each])
        return vars(cls)[name](*arguments)

    return method


if TYPE_CHECKING:
    from attrs import define, frozen
else:
    define, frozen = _define, partial(_define, frozen=True)
