"""How the settings in pyproject.toml are read."""

import pytest

from shardproof._config.project import project_settings
from shardproof._core.errors import UsageError


def test_a_file_with_a_bom_and_crlf_reads_like_a_clean_one(tmp_path):
    (path := tmp_path / "pyproject.toml").write_text(
        "\n[Tool.Shardproof]\n\nseed = 7\n", encoding="utf-8-sig", newline="\r\n"
    )
    assert project_settings(path) == {"seed": 7}


@pytest.mark.parametrize("content", [b"[tool", b"tool = 1", "[tool]".encode("utf-16")])
def test_a_file_that_cannot_be_read_is_refused_by_name(tmp_path, content):
    (path := tmp_path / "pyproject.toml").write_bytes(content)
    with pytest.raises(UsageError, match=r"cannot read the settings in .*pyproject\.toml"):
        project_settings(path)
