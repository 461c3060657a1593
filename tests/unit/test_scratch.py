"""A command's scratch folder goes away whole, and takes nothing else with it."""

import pytest

from shardproof._core.errors import UsageError
from shardproof._core.scratch import scratch_folder


def test_a_link_in_a_read_only_save_leaves_its_target_alone(tmp_path):
    (outside := tmp_path / "data").mkdir()
    (outside / "rows").write_text("kept")
    outside.chmod(0o555)
    with scratch_folder(tmp_path / "new" / "scratch") as folder:
        (save := folder / "job" / "save").mkdir(parents=True)
        (save / "data").symlink_to(outside)
        save.chmod(0o500)
    assert not folder.exists()
    assert (outside.stat().st_mode & 0o777, (outside / "rows").read_text()) == (0o555, "kept")


def test_a_scratch_folder_that_cannot_be_made_names_its_flag(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=r"cannot write in .*file \(--scratch\)"):
        scratch_folder(tmp_path / "file").__enter__()
