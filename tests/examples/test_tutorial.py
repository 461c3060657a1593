"""The tutorial for TFRA on Horovod does what it says."""

import pytest

from following import Reader

PAGE = "docs/tutorials/tfra-horovod.md"


def test_its_failure(tmp_path):
    reader = Reader(tmp_path).use_this_environment()
    assert reader.follow(PAGE, "## 2.", "## 3.") == [1]


@pytest.mark.extended
def test_all_of_it(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.shardproof]\nseed = 1")
    assert Reader(tmp_path).use_this_environment().follow(PAGE) == [0, 1, 0]
