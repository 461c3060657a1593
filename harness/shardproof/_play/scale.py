"""Plays a round trip of more rows than the driver could hold."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.steps import Fill, Save
from shardproof._cases.support import options_of, save_path_of
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._play.blame import blame
from shardproof._play.checkpoint_tracker import DEFAULT_KEEP
from shardproof._play.servers import CaseServers
from shardproof._play.trace import Restored, Trace
from shardproof._processes.job import Job, RankFailure
from shardproof._processes.launcher import Launcher
from shardproof._state.difference import Location
from shardproof._state.digested import Digested
from shardproof._state.state import KeyedRows

_CELLS_A_STEP = 1 << 22
_ROWS_A_BUCKET = 2000
_MOST_BUCKETS = 1 << 16
_FETCHED_BUCKETS = 8


def play_at_scale(
    case: Case, capabilities: Capabilities, launcher: Launcher, workdir: Path, plain: bool
) -> Trace:
    _, fill, save, *_ = case.steps
    assert isinstance(fill, Fill)
    assert isinstance(save, Save)
    saving, restoring = case.rank_counts
    options, save_path = options_of(case, capabilities), save_path_of(save, case, capabilities)
    model = case.model.model_dump() | {"options": options}
    table = case.model.tables[0].model_dump()
    buckets = min(_MOST_BUCKETS, 1 + fill.rows // _ROWS_A_BUCKET)
    trace, setting = Trace(), None
    servers = CaseServers(capabilities, options, workdir.parent, [])
    prefix = servers.disk(workdir, None).spell(save.to)

    def start_job(ranks: int) -> AbstractContextManager[Job]:
        processes = capabilities.processes(ranks, options)
        return launcher.job(processes, workdir, plain, variables=servers.before_a_job())

    def digest(job: Job) -> Digested:
        folder = tempfile.mkdtemp(dir=workdir.parent)
        return Digested(
            [x for each in job.call("digest", buckets=buckets, folder=folder) for x in each]
        )

    try:
        with start_job(saving) as job:
            job.call("build", model=model, salt=0, ranks=saving)
            step = _CELLS_A_STEP // max(16, table["dim"])
            for start in range(0, fill.rows, step):
                job.call("fill", table=table, start=start, stop=min(fill.rows, start + step))
            saved = digest(job)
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
            actual = digest(job)
            trace.digested = sum(actual.rows.values())
            # One bucket is fetched in any case, so that lookups are checked too.
            fetched = actual.buckets_unlike(saved)[:_FETCHED_BUCKETS] or [0]
            trace.restores.append(
                Restored(setting, saved.fetch(fetched), actual.fetch(fetched), [], [], [])
            )
            trace.final = trace.restores[0].actual
            setting = setting.at("lookup")
            for part, keys in trace.restores[0].keys_to_look_up():
                answers = job.call("lookup", table=part.name, keys=keys)
                trace.restores[0].lookups[part] = (
                    0,
                    KeyedRows.of_ranks(table["dtype"], keys, answers),
                )
    except RankFailure as failure:
        trace.failures.append(blame(failure, setting))
    finally:
        servers.close()
    return trace


def _require_preconditions(saved: Digested, rows: int, slots: int) -> None:
    if set(saved.rows.values()) != {rows} or len(saved.rows) < 1 + slots:
        held = ", ".join(f"{part} has {count:,}" for part, count in saved.rows.items())
        raise Undecided(f"the table and {slots} slots should each have {rows:,} rows, but {held}")
