"""Makes the first run, and chooses by what it shows how the job is judged."""

import errno

from shardproof._processes.gate import FileOperation
from shardproof._report.findings import verdict_of
from shardproof._resume.by_files.recorder import SaveRecorder
from shardproof._resume.by_files.training import judge_by_files
from shardproof._resume.command import CommandRun, DiskFull
from shardproof._resume.job import Concluded, ResumedJob
from shardproof._resume.kills import KillTarget, kill_inside_a_save
from shardproof._resume.watching.channel import heartbeat
from shardproof._resume.watching.conductor import CannotWatch, Conductor
from shardproof._resume.watching.from_saves import first_schedule
from shardproof._resume.watching.generations import judge_by_watching
from shardproof._resume.watching.injection import inject_observer


class _FirstRun(Conductor):
    """Until a step is seen, it also records the saves, in case the job cannot be watched."""

    def __init__(self, job: ResumedJob) -> None:
        super().__init__(job, first_schedule(job))
        self.recorder = SaveRecorder(job)

    def kills_before(self, operation: FileOperation, run: CommandRun) -> bool:
        if not self.has_arrivals:
            self.recorder.kills_before(operation, run)
        return super().kills_before(operation, run)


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
    target, results = _judge(job), job.results
    if not job.plan.kills or verdict_of(results.collector.findings, []) == "broken":
        return
    if target and not results.collector.findings:
        kill_inside_a_save(job, target)
    else:
        results.doubt(
            "no save was killed, since the job lost state, made no save or is not repeatable"
        )


def _judge(job: ResumedJob) -> KillTarget | None:
    plan, command = job.plan, job.command
    inject_observer(command)
    try:
        run = command.run("from the start", plan.total, plan.ranks, None, first := _FirstRun(job))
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
