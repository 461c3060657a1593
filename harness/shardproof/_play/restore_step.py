"""Plays a restore, and records what the job then holds beside what it should hold."""

from typing import Any

from shardproof._cases.steps import Restore
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Loader, fits
from shardproof._play.expected_checkpoints import ExpectedCheckpoint
from shardproof._play.history import Listed, Restored, Unrestored
from shardproof._play.loaded_state import as_loaded, loads_everything, saved_keys
from shardproof._play.location import Location
from shardproof._play.overlapping_save import closest_mixture
from shardproof._play.playing import PlayedJob
from shardproof._state.state import KeyedRows


class NoLatest(Exception):
    """The system finds no latest checkpoint."""


def restore(step: Restore, job: PlayedJob) -> None:
    played = job.played
    tracker, expected = played.tracker, played.tracker.expected_checkpoints
    live, loader = bool(job.saves or job.restores), played.loader_of(step)
    if step.slots == "before" and not live and loads_everything(loader):
        job.call("build_slots")
    named = (not live and job.fallback) or (expected.find(step.of) if step.of else None)
    stored = named or expected.latest()
    saved = stored.state
    asks = not named and expected.asks_system(stored)
    past = stored.past.model_copy(update={"live": live, "latest": asks})
    location = job.locate(_location(step, stored, job), past)
    played.rewound |= saved is not expected.saves[-1].state
    others = [each.state for each in expected.saves if each.state is not saved]
    before = job.snapshot() if live or _lists_first(loader, job) else None
    others += [before] if before and live else []
    if before and played.lists_first:
        played.history.add(Unrestored(location, saved, before))
    _call_restore(step, stored, job, asks)
    inherits_from = [*stored.after_restores, *job.restores]
    actual = job.snapshot()
    if stored.trained_on:
        saved = closest_mixture(saved, stored.trained_on, actual)
    restored = Restored(location, saved, actual, stored.or_else, inherits_from, others, before)
    restored.written, restored.layout = stored.written, tracker.layout
    if stored.past.damage and tracker.damaged:
        whole = {at: played.play.restores[at].saved for at in played.whole_restores or ()}
        restored.undamaged = [at for at, x in whole.items() if x.moments == saved.moments]
        restored.damaged = tracker.damaged.contents
    else:
        restored.old_damage = tracker.old_damage()
    expected.note_restored(stored, actual)
    # A job that has lost count may take any name. That loss is reported as it is.
    knows_count = tracker.is_numbered(stored) and saved.counters() == actual.counters()
    job.ancestors = [*stored.ancestors, stored] if knows_count else []
    job.steps = stored.steps
    job.restores = sorted({*inherits_from, len(played.play.restores)})
    if loader:
        restored = as_loaded(restored, loader, step, job)
    played.history.add(restored)
    if not (loader and loader.is_standalone):  # Its rows were listed by lookups already.
        _look_up(restored, job)


def _lists_first(loader: Loader | None, job: PlayedJob) -> bool:
    if loader and (loader.is_standalone or loader.purpose == "warm-start"):
        return not loader.is_standalone
    is_self_check = job.played.lists_first and not loader
    return is_self_check or job.played.capabilities.lists_before_restoring


def _location(step: Restore, stored: ExpectedCheckpoint, job: PlayedJob) -> Location:
    beside = job.played.tracker.expected_checkpoints.beside(stored)
    # A stray copy that a damage step left is to a later save what another job's shard would be.
    has_stray = not stored.past.damage and any(x.past.damage == "duplicate" for x in beside)
    return Location(
        step="restore",
        saved_ranks=stored.state.ranks,
        restored_ranks=job.ranks,
        slots=step.slots,
        loader=step.loader,
        resaved=bool(stored.after_restores),
        leftovers=has_stray or any(each.state.ranks != stored.state.ranks for each in beside),
    )


def _call_restore(
    step: Restore, stored: ExpectedCheckpoint, job: PlayedJob, asks_for_latest: bool
) -> None:
    played, disk = job.played, job.played.tracker.disk
    options = options_of(played.case, played.capabilities)
    job.restoring = stored
    job.due = [] if step.loader else [stored.state, *stored.or_else]
    played.history.add(Listed(disk.sizes()))
    arguments: dict[str, Any] = {
        "checkpoint": disk.spell(stored.name),
        "save_path": stored.past.save_path,
    }
    if loader := played.loader_of(step):
        arguments |= {"loader": step.loader, "tables": list(step.tables or ())}
        if loader.is_standalone:
            arguments |= {"model": played.model, "keys": saved_keys(stored.state)}
            del arguments["tables"]
    method = "restore" if not loader else "serve" if loader.is_standalone else "load"
    call = job.note(method, [arguments])
    call.may_refuse = stored.may_refuse or fits(played.capabilities.may_refuse, options)
    call.displaced = stored.displaced
    if asks_for_latest:
        call.latest_in = disk.spell(stored.prefix.parent)
        arguments["checkpoint"] = job.job.call("latest", folder=call.latest_in)[0]
        if arguments["checkpoint"] is None:
            # This is no error that a job would see: it would start again from nothing.
            call.may_refuse &= not played.tracker.expected_checkpoints.has_fallback(stored)
            raise NoLatest
    job.job.call(method, **arguments)
    job.restoring = None


def _look_up(restored: Restored, job: PlayedJob) -> None:
    job.begin("lookup")
    for part, keys in restored.keys_to_look_up():
        answers = job.call("lookup", table=part.name, keys=keys)
        dtype = restored.actual.parts[part].dtype
        restored.lookups[part] = job.played.moment, KeyedRows.of_ranks(dtype, keys, answers)
