"""A bug wraps one function of the product from outside, and gets the original first."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from unittest.mock import patch

from attrs import frozen


@frozen
class Bug:
    breaks: str
    """The checker that must catch it."""
    owner: object
    attribute: str
    wrapper: Callable

    def planted(self) -> AbstractContextManager:
        original = getattr(self.owner, self.attribute)
        wrapped = wraps(original)(lambda *args, **kwargs: self.wrapper(original, *args, **kwargs))
        return patch.object(self.owner, self.attribute, wrapped)


BUGS: dict[str, Bug] = {}


def bug(breaks: str, owner: object, attribute: str) -> Callable[[Callable], None]:
    return lambda wrapper: BUGS.update({wrapper.__name__: Bug(breaks, owner, attribute, wrapper)})
