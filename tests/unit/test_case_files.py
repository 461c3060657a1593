import json

import pytest
from pydantic import ValidationError

from shardproof._cases.case import Case
from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._ledger.ledger import LedgerEntry
from shardproof._report.report import Report
from support import make_case

CASE = make_case(keys={"user [1,  2]": [-(2**63), 2**63 - 1]})
TEXT = CASE.model_dump_json(indent=2)
START, TRAIN, SAVE, _, RESTORE = CASE.model_dump()["steps"]


def read(tmp_path, raw):
    (tmp_path / "case.json").write_bytes(raw)
    return json_files.read(tmp_path / "case.json", Case, "case")


def changed(**fields):
    return json.dumps(CASE.model_dump() | fields).encode()


def test_a_written_case_reads_back(tmp_path):
    json_files.write(tmp_path / "case.json", CASE)
    assert json_files.read(tmp_path / "case.json", Case, "case") == CASE


@pytest.mark.parametrize(
    "raw",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("\n\n" + TEXT.replace("\n", "\r\n\r\n")).encode(),
        TEXT.replace('"adam"', '" Adam"').replace('"do"', '"Do"').replace("save", "SAVE").encode(),
        TEXT.replace("format", "Format").replace("int64", "Int64").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, raw):
    assert read(tmp_path, raw) == CASE


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not JSON"),
        (TEXT[:-9].encode(), "not JSON"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[]", '"format" field'),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (json_files.MAX_BYTES + 1), "larger than 32 MiB"),
        (b'{"format": 1, "format": 1}', "given twice"),
        (changed(format=2), "needs a later shardproof"),
        (changed(stepz=[]), "stepz"),
        (changed(steps=[TRAIN, SAVE]), "first step"),
        (changed(steps=[START, TRAIN]), "no step saves"),
        (changed(steps=[START, SAVE]), "must train"),
        (changed(steps=[START, TRAIN, SAVE, START, TRAIN]), "straight after"),
        (changed(steps=[START | {"ranks": 0}]), "ranks"),
        (changed(steps=[START, TRAIN | {"keys": {"other": []}}, SAVE]), "model lacks"),
        (changed(steps=[START, TRAIN, {"do": "plant", "keys": TRAIN["keys"]}, SAVE]), "both"),
        (changed(steps=[START, TRAIN, SAVE | {"to": "../outside"}]), "stays inside"),
        (changed(steps=[START, TRAIN, SAVE | {"to": "/outside"}]), "stays inside"),
        (changed(steps=[START, TRAIN, SAVE | {"to": "file:///outside"}]), "stays inside"),
        (TEXT.replace("int64", "int32").encode(), "does not fit int32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_case_is_refused_with_its_cause(tmp_path, raw, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, raw)


@pytest.mark.parametrize(
    ("later", "is_history"),
    [([START, RESTORE], False), ([RESTORE], True), ([TRAIN, START, RESTORE], True)],
)
def test_its_steps_make_a_case_a_history_in_any_suite(tmp_path, later, is_history):
    assert read(tmp_path, changed(steps=[START, TRAIN, SAVE, *later])).is_history == is_history


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("k" * 1001, "1,001 characters, past the limit of 1000"),
        (1.5, "a whole number or a string, not 1.5"),
        (True, "not True"),
    ],
    ids=["long", "float", "bool"],
)
def test_a_bad_key_is_explained(tmp_path, key, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, changed(steps=[START, TRAIN | {"keys": {"user": [key]}}, SAVE]))


MANY = range(1000)


@pytest.mark.parametrize(
    "fields",
    [
        {"steps": [TRAIN | {"keys": {"user": [0.5 for _ in MANY]}}]},
        {"steps": [TRAIN | {"keys": {str(number): 0 for number in MANY}}]},
        {"steps": [0 for _ in MANY]},
        {str(number): 0 for number in MANY},
    ],
)
def test_a_file_with_many_errors_is_refused_at_the_first(fields):
    with pytest.raises(ValidationError) as caught:
        Case.model_validate(CASE.model_dump() | fields)
    assert caught.value.error_count() == 1


@pytest.mark.parametrize("shape", [Case, LedgerEntry, Report])
def test_every_stored_collection_stops_at_its_first_error(shape):
    def collections(schema):
        if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
            yield schema
        if isinstance(schema, dict | list | tuple):
            for inner in schema.values() if isinstance(schema, dict) else schema:
                yield from collections(inner)

    found = list(collections(shape.__pydantic_core_schema__))
    assert found
    assert [each for each in found if not each.get("fail_fast")] == []


@pytest.mark.parametrize(
    ("fields", "is_history"),
    [({}, False), ({"history": True}, True), ({"suite": " Damage"}, True)],
)
def test_ordinary_steps_are_a_history_if_the_file_says_so(tmp_path, fields, is_history):
    assert read(tmp_path, changed(steps=[START, TRAIN, SAVE], **fields)).is_history == is_history
