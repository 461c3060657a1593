"""Files that a release wrote must open, whole, in every later one. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from shardproof._cases.case import Case
from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._ledger.ledger import read_entry
from shardproof._report.markdown import summary
from shardproof._report.page import page
from shardproof._report.report import fails_run, read_report

FORMAT_1 = Path(__file__).parent / "format1"
(ENTRY,) = FORMAT_1.glob("ledger/*.json")
(CASE,) = FORMAT_1.glob("report/cases/*.json")


def stored(path):
    return json.loads(path.read_bytes())


def fields_of(record, **options):
    return record.model_dump(mode="json", exclude_unset=True, **options)


def old_report(folder, changes_to_finding, **changes):
    shutil.copytree(FORMAT_1 / "report", folder, dirs_exist_ok=True)
    fields = stored(folder / "report.json") | changes
    fields["findings"][0] |= changes_to_finding
    (folder / "report.json").write_text(json.dumps(fields))
    return read_report(folder)


def test_a_case_of_format_1_loses_nothing():
    assert fields_of(json_files.read(CASE, Case, "case")) == stored(CASE)


def test_an_entry_of_format_1_loses_nothing():
    entry = read_entry(ENTRY)
    assert fields_of(entry) | {"intended": entry.category == "intended"} == stored(ENTRY)


def test_a_report_of_format_1_loses_nothing_and_gains_its_case_and_narrow_pattern():
    report = read_report(FORMAT_1 / "report")
    gained = {"findings": {0: {"case_data", "narrow_pattern"}}}
    assert fields_of(report, exclude=gained) == stored(FORMAT_1 / "report" / "report.json")
    assert fields_of(report.findings[0].case_data) == stored(CASE)
    assert report.findings[0].narrow_pattern.symptoms[0]["kind"] == ["missing-rows"]


def test_a_report_that_counted_only_restores_shows_them_and_claims_no_pass_for_them():
    report = read_report(FORMAT_1 / "report")
    for output in summary(report), page(report):
        assert "1→1" in output
        assert "all held" not in output


@pytest.mark.parametrize(
    ("given", "category"),
    [({"Intended": True}, "intended"), ({"intended": True, "category": "bug"}, "bug")],
)
def test_the_flag_intended_gives_the_category_and_is_not_written_again(tmp_path, given, category):
    fields = {name: value for name, value in stored(ENTRY).items() if name != "intended"}
    (tmp_path / "entry.json").write_text(json.dumps(fields | given))
    for record in read_entry(tmp_path / "entry.json"), old_report(tmp_path, given).findings[0]:
        assert record.category == category
        assert "intended" not in json.loads(json_files.encoded(record))


@pytest.mark.parametrize("is_strict", [False, True])
def test_an_old_strict_report_excuses_no_known_finding(tmp_path, is_strict):
    report = old_report(tmp_path, {"status": "known"}, strict=is_strict)
    assert fails_run(report.findings[0]) == is_strict


@pytest.mark.parametrize("field", ["id", "pattern", "differences"])
def test_a_malformed_old_report_is_refused_with_the_place_of_the_mistake(tmp_path, field):
    with pytest.raises(UsageError, match=rf"findings\.0\.{field}"):
        old_report(tmp_path, {field: "../7"})
