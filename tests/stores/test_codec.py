"""The helpers that `harness.stores` exports for writing a store."""

import re
from pathlib import Path

import pytest

from harness import stores
from harness.errors import LogError, StorageError
from harness.records.log import Closed, Commit


def test_a_commit_is_encoded_as_format_1_and_decoded_again():
    commit = Commit(3, 1.5, (Closed("done"),))
    assert stores.encode_commit(commit) == b'{"seq":3,"at":1.5,"records":[{"type":"closed","reason":"done"}]}'
    assert stores.decode_commit(stores.encode_commit(commit), "here") == commit


def test_an_empty_commit_and_foreign_bytes_are_refused():
    with pytest.raises(StorageError, match="must hold a record"):
        stores.encode_commit(Commit(1, 0, ()))
    with pytest.raises(LogError, match="row 7"):
        stores.decode_commit(b"not JSON", "row 7")


@pytest.mark.parametrize("module", ["memory.py", "file.py", "postgres/store.py"])
def test_a_built_in_store_uses_only_shared_helpers_that_are_exported(module):
    source = (Path(stores.__file__).parent / module).read_text()
    used = set(re.findall(r"\bcommon\.(\w+)", source))
    assert "decode_commit" in used
    assert used <= set(stores.__all__)
    if module != "file.py":  # Only the file store may use the modules that implement its file format.
        assert not re.search(r"\b(framing|scanner|writer)\.|stores\.(framing|scanner|writer)", source)
