"""Files that a release wrote must open, whole, in every later one. Never regenerate them."""

import json
from pathlib import Path

import pytest

from shardproof._cases.case import Case
from shardproof._core import json_files
from shardproof._ledger.ledger import LedgerEntry
from shardproof._report.report import Report

FORMAT_1 = Path(__file__).parent / "format1"


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [("report/report.json", Report), ("report/cases/*.json", Case), ("ledger/*.json", LedgerEntry)],
)
def test_a_file_of_format_1_loses_nothing(pattern, shape):
    (path,) = FORMAT_1.glob(pattern)
    record = json_files.read(path, shape, "file")
    assert record.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_bytes())
