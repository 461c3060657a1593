"""Plays a save, and tells the reference model what should now exist."""

from pathlib import PurePosixPath
from typing import Any

from shardproof._cases.steps import Save, Train
from shardproof._cases.support import save_path_of
from shardproof._play.checkpoint_tracker import DEFAULT_KEEP
from shardproof._play.expected_checkpoints import ExpectedCheckpoint
from shardproof._play.history import Indexed, Interrupted, Planted, Pruned, Saved
from shardproof._play.interrupt import interrupt_save
from shardproof._play.location import CheckpointFacts, Location
from shardproof._play.playing import PlayedJob
from shardproof._state.snapshot import Snapshot


def save(step: Save, job: PlayedJob) -> None:
    played = job.played
    tracker, history, capabilities = played.tracker, played.history, played.capabilities
    before = job.snapshot()
    _note_planted(before, job)
    save_path = save_path_of(step, played.case, capabilities)
    past = CheckpointFacts(
        path=step.to, save_path=save_path, earlier_saves=job.saves, rewound=played.rewound
    )
    job.saves += 1
    location = job.locate(Location(step="save", saved_ranks=job.ranks), past)
    arguments = {
        "prefix": tracker.disk.spell(step.to),
        "save_path": save_path,
        "keep": step.keep or DEFAULT_KEEP,
    }
    name = _begin_save(step, job, arguments)
    new = ExpectedCheckpoint(
        tracker.disk.unspell(name), PurePosixPath(step.to), before, past, list(job.restores)
    )
    new.steps = job.steps
    if tracker.is_numbered(new):
        new.ancestors, job.ancestors = job.ancestors, [*job.ancestors, new]
    if step.interrupt:
        history.add(event := Interrupted(played.step_number, arguments))
        event.strike = interrupt_save(job.job, event, step.interrupt)
        tracker.add(step, new, event.strike)
        return
    surplus = tracker.add(step, new, None)
    pruned = [each for each in surplus if not each.has_met_a_fault]
    history.events += tracker.left_over(pruned, location, job.saves)
    history.add(Pruned(len(pruned), len(surplus) - len(pruned)))
    history.add(saved := Saved(location, before, job.snapshot()))
    if step.while_training and not capabilities.saves_a_snapshot:
        new.trained_on = saved.after
    if capabilities.storage and capabilities.storage.has_index:
        index = job.call("read_index", checkpoint=name, save_path=save_path)[0]
        history.add(Indexed(location.at("index"), history.moment, index))


def _begin_save(step: Save, job: PlayedJob, arguments: dict[str, Any]) -> str:
    """Returns the checkpoint's name. A save that is to be interrupted is only asked for that."""
    method = "next_checkpoint" if step.interrupt else "save"
    if step.while_training:
        so_far = job.played.so_far()
        batch = {table.name: so_far.keys(table.name, (Train,)) for table in so_far.model.tables}
        method, arguments = "save_while_training", {"batch": batch, **arguments}
    call = job.note(method, [arguments])
    # A system may read the folder before it writes, and an error about damage is no finding.
    call.may_refuse = job.played.tracker.expected_checkpoints.is_damaged(step.folder)
    return str(job.job.call(method, **arguments)[0])


def _note_planted(listed: Snapshot, job: PlayedJob) -> None:
    while job.planted:
        name, rows = job.planted.popitem()
        job.played.history.add(Planted(name, job.played.case.table(name).dtype, rows, listed))
