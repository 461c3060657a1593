import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from shardproof._report.junit import junit_xml
from shardproof._report.report import read_report, urgency
from support import HOSTILE, assert_refused, hostile_report, make_case, rebuild, with_findings


def contents(folder):
    files = (path for path in folder.rglob("*.*") if path.name != "report.json")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_every_output_is_made_again_from_report_json_alone(toy):
    result = toy.replay(make_case(keys={"user": [-1, 2]}), TOY_FAULT="loses-negative")
    (finding,) = result.findings()
    (result.out / finding["exhibits"]["history"]).unlink()  # It is input, and no output.
    assert contents(rebuild(toy, result.report)) == contents(result.out)
    assert {path.suffix for path in contents(result.out)} == {
        ".html",
        ".md",
        ".xml",
        ".py",
        ".json",
    }
    assert finding["exhibits"]["step"] == 5
    assert list(finding["exhibits"]["files"]) == ["checkpoints/ckpt"]
    assert finding["differences"][0]["picture"]["rows"] == [
        {"key": -1, "differs": True, "saved_on": 1, "found_on": [], "cells": "--"},
        {"key": 2, "differs": False, "saved_on": 0, "found_on": [2], "cells": "=="},
    ]
    assert result.report["rank_pairs"] == [
        {"saved": 2, "restored": 3, "cases": 1, "new": 1, "known": 0}
    ]
    assert result.report["not_covered"] == {"optimizers": ["sgd"]}


def test_junit_files_of_several_environments_can_be_merged():
    report = read_report(Path(__file__).parent / "format1" / "report")
    names = {
        ElementTree.fromstring(junit_xml(report.model_copy(update=change)))
        .find(".//testcase")
        .get("classname")
        for change in [
            {"system": "tfra", "environment": "tfra-0.8"},
            {"system": "tfra", "environment": "tfra-0.8", "restore_environment": "tfra-0.7"},
        ]
    }
    assert names == {"shardproof.tfra.tfra-0.8", "shardproof.tfra.tfra-0.8-to-tfra-0.7"}


def test_known_bugs_come_before_limitations_of_any_severity():
    finding = read_report(Path(__file__).parent / "format1" / "report").findings[0]
    in_order = [
        finding.model_copy(update={"status": status, "category": category, "severity": severity})
        for status, category, severity in [
            ("new", None, "waste"),
            ("known", "bug", "silent"),
            ("known", "bug", "waste"),
            ("known", "limitation", "crash"),
            ("known", "intended", "silent"),
        ]
    ]
    backwards = in_order[::-1]
    assert sorted(backwards, key=urgency) == in_order


def test_users_text_stays_text(toy):
    folder = rebuild(toy, hostile_report(toy))
    for path, content in contents(folder).items():
        assert not re.search("[\x00-\x08\x0b-\x1f\u202e]", content.decode()), path
    assert HOSTILE in ElementTree.parse(folder / "junit.xml").find(".//failure").get("message")
    for path in [folder / "summary.md", *folder.glob("findings/*.md")]:
        html = MarkdownIt("commonmark").enable("table").render(path.read_text())
        assert "&lt;/script&gt;&lt;b&gt;|`x`[a](b)@<!---->me" in html
        assert not re.search("<(/script|b|a|img)[ >]", html)
    (script,) = folder.glob("findings/*.py")
    compile(script.read_text(), script.name, "exec")


def test_the_step_summary_stays_under_its_limit_with_what_was_there(toy):
    summary = toy.folder / "step.md"
    summary.write_text("x" * 1_000_000 + "\n")
    rebuild(toy, with_findings(hostile_report(toy), 400), GITHUB_STEP_SUMMARY=str(summary))
    added = summary.read_text()[1_000_000:]
    assert summary.stat().st_size <= 1 << 20
    assert "BROKEN" in added
    assert added.index("finding-3`") < added.index("finding-1`") < added.index("does not fit")


def test_a_report_cannot_write_outside_its_folder(toy):
    report = hostile_report(toy)
    report["findings"][0]["case"] = "../escaped.json"
    rebuild(toy, report)
    assert not (toy.folder / "escaped.json").exists()


def test_the_first_released_report_gets_every_output(shell):
    shutil.copytree(Path(__file__).parent / "format1" / "report", shell.folder / "old")
    assert shell.run("report", "old").status == 0
    assert "Job 2" in (shell.folder / "old" / "report.html").read_text()
    assert shell.run("compare", "old", "old").stdout.endswith("0 not run again, 1 unchanged\n")


@pytest.mark.parametrize("command", [["report", "bad"], ["compare", "bad", "bad"]])
@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format": 1, "verd', "cut short"), (json.dumps({"format": 2}), "a later shardproof")],
)
def test_a_bad_report_is_refused(shell, command, text, cause):
    (shell.folder / "bad").mkdir()
    (shell.folder / "bad" / "report.json").write_text(text)
    assert_refused(shell.run(*command), cause)
