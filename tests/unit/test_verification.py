"""The comparison behind `verify`, with no job running."""

from pathlib import Path

from shardproof._files.files import Workspace
from shardproof._files.reading import CheckpointReader
from shardproof._files.verification import compare_with_job

SAVED = Path(__file__).parents[2] / "fixtures" / "checkpoints" / "0.8-2-ranks"


def test_a_job_with_none_of_the_checkpoints_tables_differs_from_it():
    with Workspace() as workspace:
        result = compare_with_job(lambda x: CheckpointReader(workspace, x).read(SAVED), [[]], 1, [])
    assert result["verdict"] == "different"
    assert [each["mismatch"] for each in result["compared"]] == ["only the first has it"] * 3
