"""What `check-resume` must say of a job on two ranks, whichever launcher starts them."""

import sys
from pathlib import Path

JOBS = Path(__file__).parent / "jobs"
RANKS_JOB = [sys.executable, JOBS / "ranks_job.py", "{dir}"]
# For a launcher that listens on every interface, or on a fixed port.
ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net"]
ONLY_LOOPBACK += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def assert_holds_on_two_ranks(result):
    assert result.status == 0, result
    assert result.report["launch"] == "watched", result
    assert "on 2 ranks" in result.stdout, result


def assert_only_rank_1_loses(result, name):
    assert result.status == 1, result
    assert result.report["launch"] == "watched", result
    (finding,) = result.findings()
    assert name in finding["title"], result
    assert finding["differences"], result
    assert all("on rank 1:" in each["problem"] for each in finding["differences"]), result
    assert "on rank 1:" in result.stdout, result


def assert_ran_on_two_hosts(folder):
    """Takes the folder in which `ranks_job.py` was started."""
    first, second = (set((folder / f"hosts-of-{rank}").read_text().split()) for rank in (0, 1))
    assert second == {"second"}
    assert first.isdisjoint(second)
