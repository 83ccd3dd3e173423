"""The store in examples/ keeps the contract, with only what an outsider can import."""

import ast
import importlib
from pathlib import Path

import pytest

from examples import sqlite_store
from harness.testing import StoreConformance


class TestSqliteStore(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return sqlite_store.SqliteStore(tmp_path / "sessions.db")

    def reopen(self, store):
        return sqlite_store.SqliteStore(store.path)


def test_it_uses_only_public_names():
    used = set()
    for node in ast.walk(ast.parse(Path(sqlite_store.__file__).read_text())):
        match node:
            case ast.ImportFrom(module=module) if module.startswith("harness"):
                used |= {(module, each.name) for each in node.names}
            case ast.Attribute(value=ast.Name(id="harness" | "stores" as name)):
                used.add(("harness.stores" if name == "stores" else name, node.attr))
    assert {module for module, _ in used} == {
        f"harness{part}" for part in ("", ".stores", ".protocols", ".testing")
    }
    private = {(module, name) for module, name in used if name not in importlib.import_module(module).__all__}
    assert private <= {("harness", "stores")}
