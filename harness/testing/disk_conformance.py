"""The `Disk` contract, as a reusable test suite."""

from pathlib import Path
from unittest import SkipTest

import trio

from harness.protocols import Disk
from harness.stores.disk import StampingDisk
from harness.testing.store_conformance.helpers import assert_equal, raises


def _put(disk: Disk, path: Path, data: bytes) -> None:
    disk.make_folder(path.parent)
    disk.write(handle := disk.open(path, create=True), data)
    disk.close(handle)


def _get(disk: Disk, path: Path) -> bytes:
    return disk.read(path, 0, disk.size(path))


def _stamping(disk: Disk) -> StampingDisk:
    if not isinstance(disk, StampingDisk):
        raise SkipTest("the file store keeps no index on this disk")
    return disk


class DiskConformance:
    """Tests that a `Disk` behaves as the file store requires, while nothing fails.

    Subclass it under a name that starts with `Test`, and define a pytest fixture named `disk`. The tests
    work in pytest's `tmp_path`.
    """

    def test_writes_append_and_are_read_before_any_sync(self, disk: Disk, tmp_path: Path) -> None:
        _put(disk, path := tmp_path / "f", b"one")
        handle = disk.open(path, create=True)
        disk.write(handle, large := bytes(range(256)) * 8192)
        disk.write(handle, b"")
        assert_equal(_get(disk, path), b"one" + large)
        disk.sync(handle)
        disk.close(handle)
        assert_equal(_get(disk, path), b"one" + large)

    def test_a_read_stops_at_the_end(self, disk: Disk, tmp_path: Path) -> None:
        _put(disk, path := tmp_path / "f", b"012345")
        found = [disk.read(path, *span) for span in ((1, 2), (4, 99), (6, 1), (99, 1), (0, 0))]
        assert_equal(found, [b"12", b"45", b"", b"", b""])

    def test_a_write_after_a_truncation_goes_to_the_new_end(self, disk: Disk, tmp_path: Path) -> None:
        disk.make_folder(tmp_path)
        disk.write(handle := disk.open(path := tmp_path / "f", create=True), b"012345")
        disk.truncate(handle, 2)
        disk.write(handle, b"x")
        disk.close(handle)
        assert_equal(_get(disk, path), b"01x")

    def test_what_is_missing_is_not_found_and_not_made(self, disk: Disk, tmp_path: Path) -> None:
        disk.make_folder(tmp_path)
        missing = tmp_path / "missing"
        for use in (
            lambda: disk.open(missing, create=False),
            lambda: disk.open(missing / "f", create=True),
            lambda: disk.read(missing, 0, 1),
            lambda: disk.size(missing),
            lambda: disk.rename(missing, tmp_path / "other"),
            lambda: disk.list_folder(missing),
            lambda: disk.sync_folder(missing),
        ):
            with raises(FileNotFoundError):
                use()
        disk.remove(missing)
        disk.remove(missing / "f")
        assert_equal(disk.list_folder(tmp_path), [])

    def test_a_file_is_locked_until_it_is_closed(self, disk: Disk, tmp_path: Path) -> None:
        _put(disk, path := tmp_path / "f", b"one")
        handle = disk.open(path, create=False)
        assert_equal(_get(disk, path), b"one")  # A reader's own close must not free the lock.
        for create in (False, True):
            with raises(BlockingIOError):
                disk.open(path, create=create)
        disk.close(handle)
        disk.close(disk.open(path, create=False))

    def test_a_rename_takes_the_handle_and_its_lock_along(self, disk: Disk, tmp_path: Path) -> None:
        _put(disk, path := tmp_path / "f", b"old")
        old, new = disk.open(path, create=False), disk.open(draft := tmp_path / "draft", create=True)
        disk.rename(draft, path)
        disk.write(new, b"new")
        disk.write(old, b"lost")
        disk.close(old)
        assert_equal((disk.list_folder(tmp_path), _get(disk, path)), (["f"], b"new"))
        with raises(BlockingIOError):
            disk.open(path, create=False)
        disk.close(new)

    def test_a_removed_file_leaves_its_name_free_though_it_is_open(self, disk: Disk, tmp_path: Path) -> None:
        _put(disk, path := tmp_path / "f", b"old")
        old = disk.open(path, create=False)
        disk.remove(path)
        _put(disk, path, b"new")
        disk.write(old, b"lost")
        disk.close(old)
        assert_equal(_get(disk, path), b"new")

    def test_folders_are_made_with_their_parents_and_removed_whole(self, disk: Disk, tmp_path: Path) -> None:
        for name in ("a/b/é", "a/b/.f", "a/f"):
            _put(disk, tmp_path / name, b"")
        disk.sync_folder(tmp_path / "a/b")
        assert_equal(sorted(disk.list_folder(tmp_path / "a/b")), [".f", "é"])
        disk.remove(tmp_path / "a/b")
        assert_equal(disk.list_folder(tmp_path / "a"), ["f"])
        disk.make_folder(tmp_path / "a/b")
        assert_equal(disk.list_folder(tmp_path / "a/b"), [])

    def test_files_and_folders_are_not_taken_for_each_other(self, disk: Disk, tmp_path: Path) -> None:
        _put(disk, file := tmp_path / "folder/f", b"")
        for use in (lambda: disk.open(file.parent, create=True), lambda: disk.read(file.parent, 0, 1)):
            with raises(IsADirectoryError):
                use()
        for misuse in (
            lambda: disk.list_folder(file),
            lambda: disk.open(file / "f", create=True),
            lambda: disk.size(file / "f"),
            lambda: disk.make_folder(file / "folder"),
        ):
            with raises(NotADirectoryError):
                misuse()

    def test_work_that_has_started_is_never_abandoned(self, disk: Disk) -> None:
        def work(token: trio.lowlevel.TrioToken) -> str:
            token.run_sync_soon(scope.cancel)
            return "returned"

        async def main() -> None:
            token, returned = trio.lowlevel.current_trio_token(), []
            with raises(ZeroDivisionError):
                await disk.run(lambda: 1 / 0)
            with scope:
                returned.append(await disk.run(lambda: work(token)))
            assert_equal(returned, ["returned"])

        scope = trio.CancelScope()
        trio.run(main)

    def test_a_stamp_changes_with_its_file_and_only_then(self, disk: Disk, tmp_path: Path) -> None:
        disk = _stamping(disk)
        _put(disk, path := tmp_path / "f.log", b"one")
        _put(disk, draft := tmp_path / "draft", b"onetwo")
        stamps = [disk.stamp(path)]
        _put(disk, path, b"")
        assert_equal(disk.stamps(tmp_path, ".log"), {"f": stamps[0]})
        _put(disk, path, b"two")
        stamps.append(disk.stamp(path))
        disk.rename(draft, path)
        stamps.append(disk.stamp(path))
        disk.jot(path, b"three")
        assert_equal(len({*stamps, disk.stamp(path)}), 4)

    def test_a_jot_makes_its_folder_and_needs_no_lock(self, disk: Disk, tmp_path: Path) -> None:
        disk = _stamping(disk)
        disk.make_folder(tmp_path)
        disk.jot(path := tmp_path / "notes/f", b"one")
        handle = disk.open(path, create=False)
        disk.jot(path, b"two")
        disk.close(handle)
        assert_equal(_get(disk, path), b"onetwo")
