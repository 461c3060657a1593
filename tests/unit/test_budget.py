"""What a run plays within its budget, and what it says about the rest."""

import json
import re
import time

import pytest

from shardproof._core import cgroups, progress
from shardproof._core.budget import Budget
from shardproof._core.errors import Undecided
from shardproof._processes.limits import Limits, available_megabytes
from shardproof._search.testbed import usual_jobs
from support import make_case, wait_until

pytestmark = pytest.mark.processes

SMALL = ["run", "--seed", 1, "--max-ranks", 1, "--ledger", "ledger"]


@pytest.fixture
def ids(tmp_path):
    """A ledger of bugs that the toy does not have, so each case that is played shows as fixed."""
    (tmp_path / "ledger").mkdir()
    names = [f"bug-{number}" for number in range(8)]
    for name in names:
        entry = {
            "format": 1,
            "id": name,
            "title": name,
            "severity": "silent",
            "systems": ["toy"],
            "releases": ["1.0"],
            "symptoms": [{"kind": "crash"}],
            "trigger": {"table.name": name},
            "case": make_case(ranks=[1, 1]).model_dump(),
        }
        (tmp_path / "ledger" / f"{name}.json").write_text(json.dumps(entry))
    return names


def unreached_ids(report):
    return [x for topic, items in report["not_reached"].items() if "ledger" in topic for x in items]


def test_the_ledger_is_inside_the_budget_and_what_is_left_is_listed(toy, ids):
    result = toy.run(*SMALL, "--budget", 15, "--jobs", 1, "--verbose", TOY_STEP_SECONDS="1")
    played, left = [each["id"] for each in result.findings("fixed")], unreached_ids(result.report)
    assert (result.status, bool(left), sorted(played + left)) == (0, True, ids), result
    assert left[-1] in result.stdout.partition("Not reached:")[2]
    assert left[-1] in (result.out / "report.html").read_text()
    assert left[-1] in (result.out / "summary.md").read_text()


def test_the_whole_ledger_can_be_replayed_and_the_run_says_what_that_added(toy, ids):
    flags = ["--suite", "round-trip", "--examples", 1, "--whole-ledger"]
    result = toy.run(*SMALL, *flags, TOY_STEP_SECONDS="0.2")
    assert [each["id"] for each in result.findings("fixed")] == ids
    assert re.search(
        r"On top of the budget of 200 s came \d+ s for the whole ledger", result.stdout
    )


def test_a_budget_too_short_for_one_case_says_how_long_it_must_be(toy, ids):
    result = toy.run(*SMALL, "--budget", 0.5)
    needed = re.search(r"too short for one case.* give --budget (\d+)", result.stdout)
    assert (result.status, int(needed[1]) > result.report["seconds"] / 2) == (2, True), result


def test_a_suite_that_was_named_and_not_reached_is_undecided(store, ids):
    """The damage suite's case is estimated at far more than the budget and its grace."""
    flags = ["--suite", "round-trip", "--suite", "damage", "--jobs", 1, "--budget", 0.5]
    result = store.run(*SMALL, *flags, TOY_STEP_SECONDS="3")
    assert result.report["not_reached"]["suites"] == ["damage"]
    (doubt,) = [each for each in result.report["undecided"] if each.get("suite") == "damage"]
    assert re.search(r"a case of the damage suite: it needs about \d+ s more", doubt["reason"])


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("loses-item", 1)])
def test_a_quick_run_plays_a_few_round_trips_and_no_ledger(toy, ids, fault, status):
    (toy.folder / "pyproject.toml").write_text("[tool.shardproof]\nbudget = 0.1\nsuite = 'chain'")
    flags = ["--ledger", "ledger", "--fail-fast", "--shrink-budget", 0]
    result = toy.run("run", "--quick", *flags, TOY_FAULT=fault)
    assert (result.status, unreached_ids(result.report)) == (status, ids), result
    assert [suite["name"] for suite in result.report["suites"]] == ["round-trip"]
    assert "2→1" in result.report["coverage"]["rank_pairs"]
    assert result.report["cases"] <= 3


def test_paused_time_is_added_once_and_never_ends_a_case():
    budget = Budget(1, started=time.monotonic() - 100)
    with budget.paused("outer"), budget.paused("inner"):
        time.sleep(0.05)
        assert not budget.is_over
    assert budget.is_over
    assert budget.added["inner"] >= 0.05
    assert sum(budget.added.values()) <= budget.elapsed - 100


def test_the_end_of_the_budget_does_not_hide_a_hang():
    limits = Limits(None, None, False, Budget(1, started=time.monotonic() - 5))
    limits.note_call("restore", 1)
    assert not limits.must_stop("restore", 1), "the first case may go on for a while"
    limits.budget.has_finished_a_case, limits.budget.has_grace = True, False
    assert limits.must_stop("restore", 1)
    assert not limits.must_stop("restore", 10)


def test_time_limits_follow_what_the_model_has_taken():
    limits = Limits(None, None, True, Budget(None))
    assert limits.hang_seconds("train") > 600
    limits.note_call("train", 50)
    assert limits.hang_seconds("train") == limits.hang_seconds("save") == 250
    limits.note_call("save", 15)
    limits.note_call("export", 0.1)
    assert (limits.hang_seconds("save"), limits.hang_seconds("export")) == (75, 30)
    limits.is_impatient = True
    assert (limits.hang_seconds("save"), limits.hang_seconds("export")) == (30, 5)
    assert Limits(7, None, True, Budget(None)).hang_seconds("train") == 7


def test_ranks_may_use_what_memory_the_machine_has(monkeypatch):
    monkeypatch.setattr("shardproof._processes.limits.available_megabytes", lambda: 20_000)
    limits = Limits(None, None, True, Budget(None))
    limits.check_memory(0, 11_000)
    monkeypatch.setattr("shardproof._processes.limits.available_megabytes", lambda: 300)
    with pytest.raises(Undecided, match="out of memory: rank 1 uses 9000 MB"):
        limits.check_memory(1, 9000)


V2 = {
    "self": "0::/ci/job",
    "ci/job/cpu.max": "max 100000",
    "ci/job/memory.max": "max",
    "ci/cpu.max": "250000 100000",
    "ci/memory.max": 300 << 20,
    "ci/memory.current": 200 << 20,
    "ci/memory.stat": f"anon 5\nactive_file {10 << 20}\ninactive_file {20 << 20}",
}
# A container sees its own group at the root, under the name that it has outside.
V1 = {
    "self": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
    "cpu/cpu.cfs_quota_us": 300000,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/docker/cpu.cfs_quota_us": -1,
    "cpu/docker/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 300 << 20,
    "memory/memory.usage_in_bytes": 200 << 20,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {30 << 20}",
}


@pytest.mark.parametrize("files", [V1, V2])
def test_the_limits_of_a_cgroup_count(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(cgroups.os, "sched_getaffinity", lambda _: range(64))
    assert (cgroups.cores(), available_megabytes()) == (3, 130)


@pytest.mark.parametrize(
    ("cores", "megabytes", "a_case", "jobs"),
    [
        (1, 24_000, 0, 1),
        (2, 24_000, 0, 2),
        (2, 3000, 0, 1),
        (2, 24_000, 20_000, 1),
        (8, 64_000, 0, 4),
        (64, 16_000, 0, 3),
    ],
)
def test_the_usual_number_of_jobs(cores, megabytes, a_case, jobs):
    assert usual_jobs(cores, megabytes, a_case) == jobs


def test_a_long_silence_is_filled_with_what_is_going_on(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.05)
    with progress.reporting_activity(), progress.activity("a case"), progress.activity("save"):
        wait_until(lambda: "... a case: save (" in capsys.readouterr().err, "it is shown")
