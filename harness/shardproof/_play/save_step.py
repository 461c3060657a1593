"""Plays a save, and tells the reference model what should now exist."""

from pathlib import PurePosixPath
from typing import Any

from shardproof._cases.steps import Save, Train
from shardproof._cases.support import save_path_of
from shardproof._check.difference import CheckpointFacts, Location
from shardproof._check.saves import check_planted
from shardproof._play.checkpoint_tracker import DEFAULT_KEEP
from shardproof._play.expected_checkpoints import ExpectedCheckpoint
from shardproof._play.history import Interrupted
from shardproof._play.index import check_index
from shardproof._play.interrupt import interrupt_save
from shardproof._play.playing import PlayedJob
from shardproof._play.trace import Saved
from shardproof._state.snapshot import Snapshot


def save(step: Save, job: PlayedJob) -> None:
    played = job.played
    tracker, trace, capabilities = played.tracker, played.trace, played.capabilities
    before = job.snapshot()
    _check_planted(before, job)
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
        played.journal.append(event := Interrupted(arguments))
        strike = trace.strikes[played.step_number] = interrupt_save(job.job, event, step.interrupt)
        tracker.add(step, new, strike)
        return
    surplus = tracker.add(step, new, None)
    pruned = [each for each in surplus if not each.has_met_a_fault]
    trace.pruned += len(pruned)
    trace.pruned_after_fault += len(surplus) - len(pruned)
    trace.leaks += tracker.leaks(pruned, location, job.saves)
    trace.saves.append(Saved(location, before, job.snapshot()))
    if step.while_training and not capabilities.saves_a_snapshot:
        new.trained_on = trace.saves[-1].after
    if capabilities.storage and capabilities.storage.has_index:
        index = job.call("read_index", checkpoint=name, save_path=save_path)[0]
        trace.indexes.append(len(index["listed"]))
        errors = check_index(index, location.at("index"))
        trace.index_errors += [each.shown_by(moment=played.moment) for each in errors]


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


def _check_planted(listed: Snapshot, job: PlayedJob) -> None:
    location = Location(step="plant", saved_ranks=job.ranks)
    while job.planted:
        name, rows = job.planted.popitem()
        dtype = job.played.case.table(name).dtype
        job.played.trace.altered += check_planted(name, dtype, rows, listed, location)
