"""Runs `check-resume` on the jobs in tests/jobs, which train on the real frameworks."""

import subprocess
from pathlib import Path

from support import ON_LOOPBACK, Shell

JOBS = Path(__file__).parent / "jobs"


def torchrun(python):
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [python, "-m", "torch.distributed.run", "--nproc-per-node={ranks}", *address]


def check_job(folder, launcher, job, flags="", **variables):
    """`job` is a script's name, followed by its habits."""
    result = _shell(folder, variables).run(
        "check-resume", "--scratch", folder, *flags.split(), "--", *_words(launcher, job)
    )
    assert result.report["launch"] == "watched", result
    return result


def assert_sound(folder, launcher, job, flags="", **variables):
    """The job must hold, and each run that came to its end must end as an unwatched one does."""
    result = check_job(folder, launcher, job, flags, **variables)
    assert (result.status, "it trains as if it never stopped" in result.stdout) == (0, True), result
    assert result.report["cases"] <= 4
    watched = (folder / "results").read_text().split()
    (folder / "unwatched").mkdir()
    ranks = result.report["rank_pairs"][0]["saved"]
    words = [str(x).format(dir=folder / "unwatched", ranks=ranks) for x in _words(launcher, job)]
    subprocess.run(words, env=_shell(folder, variables).variables, check=True, timeout=600)
    *_, unwatched = everything = (folder / "results").read_text().split()
    assert (len(everything), set(watched[:3])) == (len(watched) + 1, {unwatched})
    return result


def assert_found(folder, launcher, job, words, flags="", **variables):
    result = check_job(folder, launcher, job, flags, **variables)
    assert (result.status, words in result.stdout) == (1, True), result
    return result


def _words(launcher, job):
    script, *habits = job.split()
    return [*launcher, JOBS / f"{script}_job.py", "{dir}", *habits]


def _shell(folder, variables):
    usual = {**ON_LOOPBACK, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return Shell(folder, **usual, RESULTS=str(folder / "results"), **variables)
