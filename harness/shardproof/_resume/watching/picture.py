"""Draws, for the page, at which steps each part of a resumed job differs."""

from shardproof._report.report import StepPicture
from shardproof._resume.watching.batches import batch_pairs
from shardproof._resume.watching.pairing import ValuePair
from shardproof._resume.watching.resumption import Resumption

_MOST_STEPS, _MOST_ROWS = 32, 40
_BY_WEIGHT = " =~x"  # Where several values share a cell, the last of these wins.


def picture_of(resumption: Resumption) -> StepPicture:
    lost = {_row_of(each) for each in resumption.losses}
    harmless = {each.place for each in resumption.at_entry}
    marks: dict[str, dict[int, str]] = {}

    def mark(row: str, step: int, sign: str) -> None:
        own = marks.setdefault(row, {})
        own[step] = max(own.get(step, " "), sign, key=_BY_WEIGHT.index)

    for step, _, wanted, found in batch_pairs(resumption.expected.batches, resumption.resumed):
        mark("the batch", step, "=" if wanted.digests == found.digests else "x")
    for step, pairs in resumption.pairs.items():
        for pair in (each for each in pairs if each.partner and not each.expected.is_scratch):
            is_harmless = pair.place in harmless and _row_of(pair) not in lost
            mark(_row_of(pair), step, "=" if not pair.differs else "~" if is_harmless else "x")
    firsts = {
        row: min((k for k, v in own.items() if v == "x"), default=0) for row, own in marks.items()
    }
    others = sorted({step for own in marks.values() for step in own} - {*firsts.values()})
    steps = sorted([*{*firsts.values()} - {0}, *others][:_MOST_STEPS])
    rows = sorted(marks, key=lambda row: (not firsts[row], firsts[row], row not in lost))
    return StepPicture(
        steps=steps,
        rows={x: "".join(marks[x].get(step, " ") for step in steps) for x in rows[:_MOST_ROWS]},
    )


def _row_of(pair: ValuePair) -> str:
    role = pair.expected.role.removeprefix("dense-")
    is_alone = role in ("scheduler", "scaler", "other") or pair.holder.purpose == "random"
    return pair.holder.name if is_alone else f"{pair.holder.name}: {role.replace('-', ' ')}s"
