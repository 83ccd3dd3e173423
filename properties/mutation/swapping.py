"""Puts a mutant into a process that has already imported its module, which saves importing again."""

import gc
from collections.abc import Iterator
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import CodeType, FunctionType

from trio._core._ki import _CODE_KI_PROTECTION_STATUS_WMAP as PROTECTED
from trio.lowlevel import enable_ki_protection


def only_changes_a_body(source: str, mutated: str) -> bool:
    """Whether `swap` can do it. A changed constant, default or decorator needs the module to be run again."""
    before, after = ([*_parts(compile(text, "", "exec"))] for text in (source, mutated))
    return list(map(_outside, before)) == list(map(_outside, after))


def functions_in(folder: Path) -> list[FunctionType]:
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    return [each for each in functions if each.__code__.co_filename.startswith(str(folder))]


def swap(functions: list[FunctionType], file: Path, source: str) -> None:
    """Give the functions that were compiled from `source` the code that the file has now."""
    before, after = (_parts(compile(text, str(file), "exec")) for text in (source, file.read_text()))
    codes = dict(zip(before, after, strict=True))
    for function in functions:
        if function.__code__.co_filename == str(file):
            protected = _is_protected(function.__code__)
            function.__code__ = codes.get(function.__code__, function.__code__)
            if protected:
                enable_ki_protection(function)


def _parts(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of a module, of its classes and of their outermost functions."""
    yield code
    if not _is_function(code):
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from _parts(constant)


def _is_function(code: CodeType) -> bool:
    """A lambda or a comprehension does not count, since it is likely to run on import."""
    return bool(code.co_flags & CO_OPTIMIZED) and not code.co_name.startswith("<")


def _outside(code: CodeType) -> object:
    if _is_function(code):
        return code.co_name, code.co_flags, code.co_freevars
    constants = [repr(each) for each in code.co_consts if not isinstance(each, CodeType)]
    return code.co_code, code.co_names, constants


def _is_protected(code: CodeType) -> bool:
    """Trio marks a function's code as protected from Ctrl-C, so new code must be marked again."""
    try:
        return PROTECTED[code]
    except KeyError:
        return False
