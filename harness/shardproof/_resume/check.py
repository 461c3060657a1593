"""Makes the first run, and chooses by what it shows how the job is judged."""

import errno
from collections.abc import Callable

from shardproof._processes.gate import FileOperation
from shardproof._report.findings import verdict_of
from shardproof._resume.by_files.recorder import SaveRecorder
from shardproof._resume.by_files.training import JudgedByFiles, judge_by_files
from shardproof._resume.command import CommandRun, DiskFull
from shardproof._resume.crashes.check import try_crashes
from shardproof._resume.crashes.forks import ForkServers
from shardproof._resume.crashes.lanes import Lanes
from shardproof._resume.crashes.unwatched import FilesJudge
from shardproof._resume.crashes.watched import WatchedJudge
from shardproof._resume.job import Concluded, ResumedJob
from shardproof._resume.watching.channel import heartbeat
from shardproof._resume.watching.conductor import Conductor
from shardproof._resume.watching.from_saves import first_schedule
from shardproof._resume.watching.generations import judge_by_watching
from shardproof._resume.watching.injection import inject_observer
from shardproof._resume.watching.pacer import CannotWatch
from shardproof._resume.watching.resuming import Generation


class _FirstRun(Conductor):
    """Until a step is seen, it also records the saves, in case the job cannot be watched."""

    def __init__(self, job: ResumedJob) -> None:
        super().__init__(job, first_schedule(job))
        self.recorder = SaveRecorder(job)

    def before(self, operation: FileOperation, run: CommandRun) -> None:
        if not self.has_arrivals:
            self.recorder.before(operation, run)
        super().before(operation, run)


def check(job: ResumedJob) -> None:
    plan, results = job.plan, job.results
    try:
        with heartbeat(job.command.scratch):
            _check(job)
    except Concluded:
        if verdict_of(results.collector.findings, results.collector.doubts) == "holds":
            results.note("whatever else goes wrong, since a known finding ended the runs")
            for flag, is_asked in ("--resume-ranks", plan.reshards), ("--kill", plan.kills):
                if is_asked:
                    results.doubt(f"a known finding ended the runs before those for {flag}")
    except (DiskFull, OSError) as error:
        # shutil joins the errors of a copy into one, which has no number.
        is_full = any(f"[Errno {each}]" in str(error) for each in (errno.ENOSPC, errno.EDQUOT))
        if not (is_full or isinstance(error, DiskFull)):
            raise
        results.doubt("the disk is full\nGive --scratch a folder with more room.")


def _check(job: ResumedJob) -> None:
    inject_observer(job.command)
    if not job.plan.kills:
        _judge(job, lambda: None)
        return
    with ForkServers(job.command) as servers:
        shown, results = _judge(job, servers.start), job.results
        if not isinstance(shown, JudgedByFiles) and any(
            x.is_trained for y in shown for x in y.lost
        ):
            results.doubt(
                "no save was crashed, since the weights of a complete one do not come back"
            )
            return
        servers.start()
        judge = FilesJudge(shown) if isinstance(shown, JudgedByFiles) else WatchedJudge(job, shown)
        try_crashes(judge, Lanes(job, servers))


def _judge(job: ResumedJob, after_a_run: Callable[[], None]) -> list[Generation] | JudgedByFiles:
    plan, command = job.plan, job.command
    try:
        run = command.run("from the start", plan.total, plan.ranks, None, first := _FirstRun(job))
        after_a_run()
        job.pace_by(run)
        first.finish(run)
        if first.has_arrivals:
            return judge_by_watching(job, run, first)
        job.results.method = "by its files, since no training step was seen"
        return judge_by_files(job, run, first.recorder)
    except CannotWatch as obstacle:
        job.results.method = f"by its files, since {obstacle}"
        job.results.guarantees.clear()
        recorder = SaveRecorder(job)
        run = command.run("from the start, unwatched", plan.total, plan.ranks, None, recorder)
        job.pace_by(run)
        return judge_by_files(job, run, recorder)
