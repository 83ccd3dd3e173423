"""`frozen`, as in attrs, but a class's comparison, hash and `repr` are generated when first used.

Generating them is over half the cost of defining a class, and most programs use few of them.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]

_DEFERRED = ("__eq__", "__hash__", "__repr__")


def _frozen(cls: type | None = None, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(_frozen, kw_only=kw_only)
    if any(name in vars(cls) for name in _DEFERRED):
        return attrs.frozen(cls, kw_only=kw_only)
    made = attrs.frozen(cls, kw_only=kw_only, eq=False, repr=False)
    for name in _DEFERRED:
        setattr(made, name, _on_first_use(made, name))
    return made


def _on_first_use(cls: type, name: str) -> Callable[..., Any]:
    """The methods that attrs writes depend only on the fields, so those of a twin class will do."""

    def method(*arguments: object) -> Any:
        if vars(cls)[name] is method:
            fields = {
                each.name: attrs.field(eq=each.eq_key or each.eq, hash=each.hash, repr=each.repr)
                for each in attrs.fields(cls)
            }
            twin = attrs.make_class(cls.__name__, fields, frozen=True, init=False, order=False)
            for each in _DEFERRED:
                setattr(cls, each, vars(twin)[each])
        return vars(cls)[name](*arguments)

    return method


if TYPE_CHECKING:
    from attrs import frozen
else:
    frozen = _frozen
