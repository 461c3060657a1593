"""Plays the steps that change a job's rows."""

from shardproof._cases.rows import awkward_rows, seeded_rows
from shardproof._cases.steps import Key, Plant, Remove, Train
from shardproof._play.playing import PlayedJob
from shardproof._state.state import split_rows


def plant(step: Plant, job: PlayedJob) -> None:
    for name, keys in step.keys.items():
        rows = awkward_rows(job.played.case.table(name), keys)
        job.call("insert", table=name, keys=keys, rows=rows)
        if not job.played.tracker.expected_checkpoints.saves:
            planted = zip(keys, split_rows(rows, len(keys)), strict=True)
            job.planted.setdefault(name, {}).update(planted)


def train(step: Train, job: PlayedJob) -> None:
    case, trained = job.played.case, job.played.trained_keys
    job.steps += 1
    if job.played.capabilities.fixed_size:  # An optimizer may rewrite every row of such a table.
        job.planted.clear()
    job.begin("train")
    for name, keys in step.keys.items():
        # New to the case, not to the table: a row that a restore lost must stay lost.
        if new := [key for key in dict.fromkeys(keys) if key not in trained[name]]:
            job.call("insert", table=name, keys=new, rows=seeded_rows(case.table(name), new))
            trained[name].update(new)
    size = job.job.size
    batches = [
        {table.name: _share(step, table.name, rank, size) for table in case.model.tables}
        for rank in range(size)
    ]
    job.call_each("train", [{"batch": batch} for batch in batches])


def remove(step: Remove, job: PlayedJob) -> None:
    job.begin("train")
    for name, keys in step.keys.items():
        job.call("remove", table=name, keys=keys)


def _share(step: Train, table: str, rank: int, size: int) -> list[Key]:
    keys = step.keys.get(table, [])
    if step.feed == "split":
        return keys[rank::size]
    return keys if step.feed == "all" or rank == 0 else []
