"""Listens to a search, and counts what it really compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from shardproof._cases.steps import Restore, Save
from shardproof._cases.support import options_of
from shardproof._check.comparisons import Comparisons
from shardproof._check.difference import Difference
from shardproof._check.restores import judge_restores
from shardproof._core.capabilities import Capabilities, topic_of_option
from shardproof._play.history import Indexed, Play, Pruned, Refused, Restored, Sampled
from shardproof._play.location import Location
from shardproof._report.report import RankPair, Trial
from shardproof._search.events import CaseExamined, Event, FailureCleared
from shardproof._search.outcome import Outcome
from shardproof._state.snapshot import Snapshot

_EVENTS = ("overwrites", "overtaken", "moved", "live", "after_fault")


class Coverage:
    def __init__(self, capabilities: Capabilities) -> None:
        self.comparisons = Comparisons()
        self.held: dict[str, None] = {}  # The digests of the cases that held, in order.
        self.interruptions: list[Trial] = []
        self._capabilities = capabilities
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter, rank_pairs=Counter())
        self._pairs: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)

    def handle(self, event: Event) -> None:
        match event:
            case CaseExamined(outcome) if outcome.is_decided:
                self.comparisons.add(outcome.comparisons)
                if outcome.holds:
                    self.held[outcome.case.digest()] = None
                if outcome.play:  # A user's suite may turn a case away before it is played.
                    self._count_case(outcome, outcome.play)
            case FailureCleared(outcome):
                for pair in _rank_pairs(outcome.new) & {
                    k for k, v in self._pairs.items() if v["new"]
                }:
                    self._pairs[pair].update(new=-1, known=1)

    def _count_case(self, outcome: Outcome, play: Play) -> None:
        case, cluster = outcome.case, outcome.cluster
        self._count_pairs(play, outcome.new, [difference for _, difference in outcome.known])
        options = options_of(case, self._capabilities)
        for restore in play.restores:
            pair = f"{restore.saved.ranks}→{restore.actual.ranks}"
            self._counts["rank_pairs"][pair] += 1
            self._counts["slots_built"][f"{restore.setting.slots} the restore"] += 1
            if restore.setting.loader:
                self._counts["loaders"][restore.setting.loader] += 1
            self._count_compared(restore.actual)
            self._counts["compared"]["lookups"] += sum(
                len(x.copies) for _, x in restore.lookups.values()
            )
            if buffer := options.get(self._capabilities.buffer_option or ""):
                self._count_buffer(restore, int(buffer))
        for sampled in play.of(Sampled):
            self._counts["compared"]["rows and slot rows in files"] += sampled.rows
        if entries := sum(len(each.index["listed"]) for each in play.of(Indexed)):
            self._counts["compared"]["index entries"] += entries
        if case.is_history:
            self._count_history(play)
        elif play.final is None:
            return
        elif len(cluster.history.plays) > 1:  # The others are the case's uninterrupted twins.
            self._count_compared(play.final)
        self._counts["launches"]["plain" if cluster.plain else "fork"] += 1
        self._counts["optimizers"][case.model.optimizer] += 1
        for name, value in options.items():
            self._counts[topic_of_option(name)][str(value)] += 1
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

    def rank_pairs(self) -> list[RankPair]:
        return [
            RankPair(
                saved=saved, restored=restored, cases=x["cases"], new=x["new"], known=x["known"]
            )
            for (saved, restored), x in sorted(self._pairs.items())
        ]

    def gaps(self) -> dict[str, list[str]]:
        """Lists what the system offers to be drawn, and no case had."""
        capabilities = self._capabilities
        offered: dict[str, Iterable[object]] = {
            "optimizers": capabilities.optimizers,
            "loaders": capabilities.loaders,
            "key_dtypes": capabilities.row_dtypes,
            "row_dtypes": dict.fromkeys(
                x for each in capabilities.row_dtypes.values() for x in each
            ),
            **{
                topic_of_option(name): [
                    x
                    for x, weight in option.weights.items()
                    if weight and not capabilities.excludes({name: x})
                ]
                for name, option in capabilities.options.items()
            },
        }
        missed = {
            topic: [str(value) for value in values if str(value) not in self._counts.get(topic, ())]
            for topic, values in offered.items()
        }
        return {topic: values for topic, values in missed.items() if values}

    def _count_pairs(self, play: Play, new: list[Difference], known: list[Difference]) -> None:
        for pair in _rank_pairs([*play.restores, *new, *known]):
            self._pairs[pair]["cases"] += 1
            self._pairs[pair]["new"] += pair in _rank_pairs(new)
            self._pairs[pair]["known"] += pair in _rank_pairs(known) - _rank_pairs(new)

    def _count_history(self, play: Play) -> None:
        events = Counter(pruned=sum(each.count for each in play.of(Pruned)))
        for past in filter(None, (restore.setting.past for restore in play.restores)):
            events.update(name for name in _EVENTS if getattr(past, name))
        self._counts["histories"] += events
        for refusal in (each.failure for each in play.of(Refused)):
            if (harmed := refusal.setting.past) and harmed.damage and refusal.error:
                error = refusal.error.partition(":")[0]
                self._counts["refusals"][f"{harmed.damage} {harmed.file}: {error}"] += 1
        outcomes = _restore_outcomes(play)
        for setting, outcome in outcomes:
            assert setting.past
            if setting.is_damaged:
                self._counts["damage"][f"{setting.past.damage} {setting.past.file}: {outcome}"] += 1
            elif setting.past.interrupted:
                self._counts["interrupted_saves"][f"{setting.past.fault}: {outcome}"] += 1
        steps = dict(enumerate(play.case.steps, 1))
        for number, strike in play.strikes.items():
            saves = (at for at, step in steps.items() if at > number and isinstance(step, Save))
            until_a_save = range(number, next(saves, len(steps) + 1))
            restores = {
                step.of or "latest": outcome
                for setting, outcome in outcomes
                if (at := setting.step_number or 0) in until_a_save
                and isinstance(step := steps[at], Restore)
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


def _rank_pairs(found: Iterable[Difference | Restored]) -> set[tuple[int, int]]:
    settings = (each.setting for each in found)
    return {(x.saved_ranks, x.restored_ranks) for x in settings if x.restored_ranks}


def _restore_outcomes(play: Play) -> list[tuple[Location, str]]:
    """Says in a word what came of each restore after a fault, whether or not it is a finding."""
    judged = zip(play.restores, judge_restores(play), strict=True)
    outcomes = [(restore.setting, outcome) for restore, (outcome, _) in judged]
    outcomes += [(each.failure.setting, "refused") for each in play.of(Refused)]
    # A restore also fails if it silently finds no checkpoint.
    outcomes += [
        (x.setting, x.kind if x.kind in ("crash", "hang") else "wrong") for x in play.failures
    ]
    by_step = {
        setting.step_number or 0: (setting, outcome)
        for setting, outcome in outcomes
        if setting.past and (setting.past.fault or setting.past.damage)
    }
    return [by_step[number] for number in sorted(by_step)]
