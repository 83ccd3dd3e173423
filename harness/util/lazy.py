"""Public names that are imported on first use, so that a program pays only for those it needs."""

import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a large import, made once. Collecting would take a fifth of its time, and find little."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if not gc.get_freeze_count():  # These two move every object to the oldest generation, unexamined.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def export_lazily(package: str, modules: Mapping[str, str]) -> None:
    """Give a package names from its `modules`, each of which maps to its names with spaces between them.

    The package's own submodules are imported on first use too.
    """
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names.split()}

    class Package(ModuleType):
        def __getattr__(self, name: str) -> object:
            if name in homes:
                with collector_paused():
                    setattr(self, name, found := getattr(import_module(homes[name]), name))
                return found
            if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
                return import_module(f"{package}.{name}")
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=self)

        def __setattr__(self, name: str, value: object) -> None:
            # Importing the submodule `tools.bash` would otherwise hide the function `tools.bash`.
            if not (name in homes and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*super().__dir__(), *homes})

    sys.modules[package].__class__ = Package
