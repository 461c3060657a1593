"""Counts what a run really compared."""

from collections import Counter, defaultdict

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore
from shardproof._cases.support import options_of
from shardproof._engine.lab import Lab
from shardproof._engine.outcomes import restore_outcomes
from shardproof._engine.trace import Restored, Trace
from shardproof._reports.report import Trial
from shardproof._state.snapshot import Snapshot
from shardproof._systems.definition import Capabilities

_EVENTS = ("overwrites", "overtaken", "moved", "live")


class Coverage:
    def __init__(self, offers: Capabilities) -> None:
        self.interruptions: list[Trial] = []
        self._offers = offers
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter, rank_pairs=Counter())

    def add(self, case: Case, lab: Lab) -> None:
        trace = lab.traces[0]  # Any others are its uninterrupted twins.
        options = options_of(case, self._offers)
        for restore in trace.restores:
            pair = f"{restore.saved.ranks}→{restore.actual.ranks}"
            self._counts["rank_pairs"][pair] += 1
            self._counts["slots_built"][f"{restore.setting.slots} the restore"] += 1
            self._count_compared(restore.actual)
            self._counts["compared"]["lookups"] += sum(
                len(x.copies) for x in restore.lookups.values()
            )
            if buffer := options.get(self._offers.buffer_option or ""):
                self._count_buffer(restore, int(buffer))
        if case.is_history:
            self._count_history(case, trace)
        elif trace.final is None:
            return
        elif len(lab.traces) > 1:
            self._count_compared(trace.final)
        self._counts["launches"]["plain" if lab.plain else "fork"] += 1
        self._counts["optimizers"][case.model.optimizer] += 1
        for name, value in options.items():
            self._counts[name][str(value)] += 1
        for table in case.model.tables:
            self._counts["key_dtypes"][table.key_dtype] += 1
            self._counts["row_dtypes"][table.dtype] += 1
            self._counts["dims"][str(table.dim)] += 1

    def counts(self) -> dict[str, dict[str, int]]:
        def numbers_by_size(value: str) -> str:
            return value.zfill(20) if value.isdigit() else value

        return {
            topic: {value: counter[value] for value in sorted(counter, key=numbers_by_size)}
            for topic, counter in self._counts.items()
        }

    def _count_history(self, case: Case, trace: Trace) -> None:
        events = Counter(pruned=trace.pruned)
        for past in filter(None, (restore.setting.past for restore in trace.restores)):
            events.update(name for name in _EVENTS if getattr(past, name))
        self._counts["histories"] += events
        for refusal in (each.difference for each in trace.refusals):
            if (harmed := refusal.setting.past) and harmed.damage and refusal.error:
                error = refusal.error.partition(":")[0]
                self._counts["refusals"][f"{harmed.damage} {harmed.file}: {error}"] += 1
        outcomes = restore_outcomes(trace)
        for setting, outcome in outcomes:
            assert setting.past
            if setting.is_damaged:
                self._counts["damage"][f"{setting.past.damage} {setting.past.file}: {outcome}"] += 1
            elif setting.past.interrupted:
                self._counts["interrupted_saves"][f"{setting.past.fault}: {outcome}"] += 1
        if strike := trace.strike:
            steps = dict(enumerate(case.steps, 1))
            restores = {
                step.of or "latest": outcome
                for setting, outcome in outcomes
                if isinstance(step := steps[setting.step_number or 0], Restore)
            }
            self.interruptions.append(
                Trial(
                    **strike.plan.model_dump(),
                    operation=strike.operation,
                    acknowledged=strike.acknowledged,
                    restores=restores,
                )
            )

    def _count_compared(self, snapshot: Snapshot) -> None:
        for part, contents in snapshot.parts.items():
            what = {"table": "rows", "slot": "slot rows"}.get(part.role, "dense variables")
            self._counts["compared"][what] += len(contents.copies)

    def _count_buffer(self, restore: Restored, buffer: int) -> None:
        for part, contents in restore.saved.parts.items():
            shards = Counter(copies[0].rank for copies in contents.copies.values())
            for rows in shards.values() if part.role == "table" else ():
                side = "below" if rows < buffer else "at" if rows == buffer else "above"
                self._counts["restored_shards"][f"{side} the buffer size"] += 1
