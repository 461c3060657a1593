"""Makes a fault strike inside a save."""

from shardproof._cases.steps import Interruption
from shardproof._core.errors import Undecided
from shardproof._play.history import Interrupted, Strike
from shardproof._processes.job import Job
from shardproof._processes.save_stepper import SaveStepper


def interrupt_save(job: Job, event: Interrupted, plan: Interruption) -> Strike:
    """Ends the job."""
    number = plan.rank % job.size  # One process may hold all the ranks.
    with SaveStepper(job, event.arguments) as save:
        event.turns, event.operations = save.turns, save.operations
        victim, chief = save.ranks[number], save.ranks[0]
        save.advance([plan.point if rank is victim else plan.others for rank in save.ranks], number)
        operation = victim.operation
        _raise_errors(job, save)
        # If the chief does not wait for a held rank, a job may end at any moment from here on.
        if plan.fault == "disk-full" or (plan.fault == "hold" and not chief.reply):
            victim.disk_is_full = plan.fault == "disk-full"
            save.finish(number)
            _raise_errors(job, save, expected=victim.disk_is_full)
        if not any(rank.done or rank.operation for rank in save.ranks) and chief.reply:
            raise Undecided("the save did no file operation that could be seen")
        event.acknowledged = "result" in (chief.reply or {})
        is_finished = all("result" in (rank.reply or {}) for rank in save.ranks)
        return Strike(plan, operation, event.acknowledged, is_finished)


def _raise_errors(job: Job, save: SaveStepper, expected: bool = False) -> None:
    for number, rank in enumerate(save.ranks):
        if rank.reply and (not expected or rank.reply.get("error", {}).get("ours")):
            job.result(number, rank.reply)
