"""The readers of formats work through a store, and not on the file system."""

from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from shardproof._files.diff import diff
from shardproof._files.files import Workspace
from shardproof._files.reading import CheckpointReader
from shardproof._files.stores import Status, StorePath

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
ROOT = PurePosixPath("/no such folder/saved")


class ObjectsInMemory:
    """Like a bucket, it has no links, and a folder is only what the keys have in common."""

    def __init__(self, folder):
        files = {ROOT / x.relative_to(folder): x for x in folder.rglob("*") if x.is_file()}
        self.objects = {key: path.read_bytes() for key, path in files.items()}
        self.times = {key: path.stat().st_mtime_ns for key, path in files.items()}

    def status(self, key):
        if key in self.objects:
            return Status(False, len(self.objects[key]), self.times[key])
        return Status(True) if self.names_in(key) else None

    def names_in(self, folder):
        return list({x.relative_to(folder).parts[0] for x in self.objects if folder in x.parents})

    def read(self, key, offset, size):
        return self.objects[key][offset : offset + size]

    def view(self, key, offset, size):
        return np.frombuffer(self.read(key, offset, size), "u1")

    def resolve(self, key):
        return key

    def local_path(self, key):
        return None


@pytest.mark.parametrize(
    "folder", sorted(filter(Path.is_dir, FIXTURES.iterdir())), ids=lambda x: x.name
)
def test_a_checkpoint_reads_the_same_from_another_store(folder):
    def against_the_files(place):
        with Workspace() as workspace:
            read = CheckpointReader(workspace).read
            result = diff(read(folder), read(place), lambda _: None)
        return result["verdict"], result["compared"]

    verdict, compared = against_the_files(StorePath(ROOT, ObjectsInMemory(folder)))
    assert compared
    assert (verdict, compared) == against_the_files(folder)
