"""The simulated disk answers as the real one does."""

from random import Random

import pytest

from harness.stores.disk import LocalDisk
from harness.testing import DiskConformance, SimulatedDisk


class TestLocalDisk(DiskConformance):
    @pytest.fixture
    def disk(self):
        return LocalDisk()


class TestSimulatedDisk(DiskConformance):
    @pytest.fixture
    def disk(self):
        return SimulatedDisk()


def answers(disk, root, random):
    """Files have the names f and g, and folders the name d."""
    handles = []
    disk.make_folder(root)
    for step in range(150):
        folder = root.joinpath(*["d"] * random.randrange(3))
        file, other = folder / random.choice("fg"), folder / random.choice("fg")
        calls = [
            ("open", file),
            ("open", file),
            ("read", file, random.randrange(4), 99),
            ("size", file),
            ("rename", file, other),
            ("remove", random.choice([file, folder / "d"])),
            ("make_folder", folder),
            ("list_folder", folder),
        ]
        if handles:
            handle = random.choice(handles)
            calls += [("write", handle, b"%d" % step), ("truncate", handle, step % 5), ("close", handle)]
        name, *arguments = random.choice(calls)
        try:
            if name == "open":
                handles.append(disk.open(*arguments, create=step % 4 > 0))
                yield name, "opened"
            else:
                yield name, getattr(disk, name)(*arguments)
        except OSError as error:
            yield name, error.errno
        if name == "close":
            handles.remove(handle)
    for handle in handles:
        disk.close(handle)


@pytest.mark.parametrize("seed", range(10))
def test_random_calls_get_the_same_answers_from_both(seed, tmp_path):
    real, simulated = (list(answers(disk, tmp_path, Random(seed))) for disk in (LocalDisk(), SimulatedDisk()))
    assert simulated == real
