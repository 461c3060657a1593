"""Plays a round trip of more rows than the driver could hold.

The ranks leave their tables in files, where every row is compared. Only a sample of the rows, and
some thousands of those that differ, are kept for the checker.
"""

import tempfile
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from shardproof._cases.case import Case
from shardproof._cases.steps import Fill, Save
from shardproof._cases.support import options_of, save_path_of
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._play.checkpoint_tracker import DEFAULT_KEEP
from shardproof._play.history import Began, Ended, PlayHistory, Restored, Sampled
from shardproof._play.location import Location
from shardproof._play.playing import failure_at
from shardproof._play.servers import CaseServers
from shardproof._processes.job import Job, RankFailure
from shardproof._processes.launcher import Launcher
from shardproof._state.buckets import shared
from shardproof._state.compare import away_from_their_table, compare
from shardproof._state.exchange import from_file, joined
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import HeldShard, KeyedRows, Part, State

_CELLS_A_STEP = 1 << 22
_WRONG_ROWS_KEPT = 4000  # Of each kind, in each part.
_ROWS_LOOKED_UP = 2000


def play_at_scale(
    case: Case,
    capabilities: Capabilities,
    launcher: Launcher,
    workdir: Path,
    plain: bool,
    history: PlayHistory,
) -> None:
    _, fill, save, *_ = case.steps
    assert isinstance(fill, Fill)
    assert isinstance(save, Save)
    saving, restoring = case.rank_counts
    options, save_path = options_of(case, capabilities), save_path_of(save, case, capabilities)
    model = case.model.model_dump() | {"options": options}
    table = case.model.tables[0].model_dump()
    setting = None
    history.add(Began(case))
    servers = CaseServers(capabilities, options, workdir.parent, history)
    prefix = servers.disk(workdir, None).spell(save.to)

    def start_job(ranks: int) -> AbstractContextManager[Job]:
        processes = capabilities.processes(ranks, options)
        return launcher.job(processes, workdir, plain, variables=servers.before_a_job())

    def snapshot(job: Job) -> Snapshot:
        """Its tables stay in the files that the ranks write."""
        folder = tempfile.mkdtemp(dir=workdir.parent)
        shards = [shard for own in job.call("export_to_files", folder=folder) for shard in own]
        tables = joined([shard["tables"] for shard in shards], from_file)
        variables = Snapshot.gather([shard | {"tables": []} for shard in shards])
        return replace(variables, parts=tables.parts | variables.parts)

    try:
        with start_job(saving) as job:
            job.call("build", model=model, salt=0, ranks=saving)
            step = _CELLS_A_STEP // max(16, table["dim"])
            for start in range(0, fill.rows, step):
                job.call("fill", table=table, start=start, stop=min(fill.rows, start + step))
            saved = snapshot(job)
            _require_preconditions(saved, fill.rows, capabilities.optimizers[case.model.optimizer])
            setting = Location(step="save", saved_ranks=saving)
            name = job.call("save", prefix=prefix, save_path=save_path, keep=DEFAULT_KEEP)[0]
        setting = None
        with start_job(restoring) as job:
            job.call("build", model=model, salt=1, ranks=restoring)
            job.call("build_slots")
            setting = Location(
                step="restore", saved_ranks=saving, restored_ranks=restoring, slots="before"
            )
            job.call("restore", checkpoint=name, save_path=save_path)
            actual = snapshot(job)
            history.add(Sampled(sum(table.rows for table in _tables(actual).values())))
            sample = _keys_worth_keeping(saved, actual)
            kept = _with_only(sample, saved), _with_only(sample, actual)
            history.add(restored := Restored(setting, *kept, [], [], []))
            history.add(Ended(restored.actual))
            setting = setting.at("lookup")
            for part, keys in restored.keys_to_look_up():
                answers = job.call("lookup", table=part.name, keys=keys)
                restored.lookups[part] = (
                    0,
                    KeyedRows.of_ranks(table["dtype"], keys, answers),
                )
    except RankFailure as failure:
        history.add(failure_at(setting, failure))
    finally:
        servers.close()


def _tables(state: State) -> dict[Part, KeyedRows]:
    return {part: each for part, each in state.parts.items() if isinstance(each, KeyedRows)}


def _require_preconditions(saved: State, rows: int, slots: int) -> None:
    counts = {part: table.rows for part, table in _tables(saved).items()}
    if set(counts.values()) != {rows} or len(counts) < 1 + slots:
        held = ", ".join(f"{part} has {count:,}" for part, count in counts.items())
        raise Undecided(f"the table and {slots} slots should each have {rows:,} rows, but {held}")


def _keys_worth_keeping(saved: State, actual: State) -> list[int | str]:
    tallies = [away_from_their_table(actual, part, _WRONG_ROWS_KEPT) for part in _tables(actual)]
    for each in compare(State({**_tables(saved)}), State({**_tables(actual)}), _WRONG_ROWS_KEPT):
        tallies += [each.changed, each.only_first, each.only_second, each.twice_in_second]
    shards = next(iter(_tables(saved).values())).shards
    sample = (x.read_keys(0, _ROWS_LOOKED_UP // len(shards)).tolist() for x in shards)
    return [key for keys in [*sample, *(tally.keys for tally in tallies)] for key in keys]


def _with_only(keys: list[int | str], state: Snapshot) -> Snapshot:
    parts, wanted = dict(state.parts), np.unique(keys)
    for part, table in _tables(state).items():
        shards = []
        for shard in table.shards:
            own = shard.read_keys(0, shard.rows)
            places, _ = shared(own, wanted)
            shards.append(
                HeldShard(shard.rank, own[places], shard.read_rows(0, shard.rows)[places])
            )
        parts[part] = KeyedRows(table.dtype, shards)
    return replace(state, parts=parts)
