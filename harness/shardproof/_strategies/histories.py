"""Hypothesis strategies for the life of a checkpoint: where it goes, and what befalls it."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import get_args

from hypothesis import strategies as st

from shardproof._cases.case import Case, Spelling
from shardproof._cases.steps import (
    Damage,
    Fault,
    Harm,
    Interruption,
    Move,
    Remove,
    Restore,
    Save,
    Start,
    Step,
    Train,
)
from shardproof._core.capabilities import Storage
from shardproof._strategies.keys import weighted
from shardproof._strategies.plans import Plan, Space, feeds, plans, rank_counts

_FOLDERS = ("checkpoints", "run-7", "2024-01-05", "v1.2", "my run", "模型", "lr=0.1,bs=64")
_PREFIXES = ("ckpt", "best", "last", "model.ckpt", "my-model", "epoch 3", "étape", "step-5")
_DESTINATIONS = ("backup", "archive/old-runs", "cold storage", "复制")
_SPELLINGS: dict[Spelling | None, int] = {None: 3, "absolute": 2, "dotted": 1, "link": 1}


@dataclass
class History:
    """Builds a history step by step. Each method draws one event."""

    draw: st.DrawFn
    plan: Plan
    storage: Storage
    steps: list[Step]
    saves: list[Save] = field(default_factory=list)
    place: Save = field(default_factory=Save)  # Where and how the job saves now.
    folders: set[str] = field(default_factory=set)

    @classmethod
    def begin(cls, draw: st.DrawFn, space: Space, fewest_ranks: int = 1) -> "History":
        plan = draw(plans(space, jobs=1, mostly_ordinary=True))
        assert space.capabilities.storage
        ranks = max(plan.ranks[0], min(fewest_ranks, plan.most_ranks))
        history = cls(draw, plan, space.capabilities.storage, [Start(ranks=ranks)])
        history.steps += plan.planting
        history.change_folder()
        if space.is_opening:
            # A known bug of awkward paths must not hide the rest. Keeping 1 would show no loss.
            ordinary = {"to": Save().to, "keep": 2 if history.prunes else None}
            history.place = history.place.model_copy(update=ordinary)
        return history

    def case(self) -> Case:
        spelling = self.draw(weighted(_SPELLINGS))
        return self.plan.case(self.steps).model_copy(update={"spelling": spelling})

    @property
    def ranks(self) -> int:
        return [step.ranks for step in self.steps if isinstance(step, Start)][-1]

    @property
    def prunes(self) -> bool:
        return self.place.keep is not None

    @property
    def tracks_latest(self) -> bool:
        own = self.plan.model.options.get("save_path")
        return (self.place.save_path or own) in self.storage.tracks_latest

    def train(self) -> None:
        """Each step meets old keys and, for a while, new ones, so that no two saves are alike."""
        so_far = sum(isinstance(step, Train) for step in self.steps)
        keys = {
            name: pool[: max(1, len(pool) * (so_far + 3) // 8)]
            for name, pool in self.plan.keys.items()
        }
        self.steps.append(Train(keys=keys, feed=self.draw(feeds())))

    def remove(self) -> None:
        """Some rows go, or all."""
        stride = self.draw(st.sampled_from([1, 2, 3]))
        plan = self.plan
        keys = {name: (plan.planted[name] + pool)[::stride] for name, pool in plan.keys.items()}
        self.steps.append(Remove(keys=keys))

    def save(self, interrupt: Interruption | None = None) -> None:
        label = f"save {len(self.saves) + 1}"
        self.saves.append(self.place.model_copy(update={"label": label, "interrupt": interrupt}))
        self.steps.append(self.saves[-1])

    def change_folder(self) -> None:
        """Later saves go to a new folder, perhaps by another save path."""
        name = self.draw(st.sampled_from([each for each in _FOLDERS if each not in self.folders]))
        self.folders.add(name)
        below = self.draw(st.sampled_from(["", "", "", *(f"{each}/" for each in _FOLDERS[:3])]))
        self._settle(f"{name}/{below}{self._prefix()}", self._save_paths())

    def change_prefix(self) -> None:
        """Later saves go beside the earlier ones, unless those have the folder to themselves."""
        if self.prunes:
            self.change_folder()
        else:
            same = [self.place.save_path] * 2
            self._settle(f"{self.place.folder}/{self._prefix()}", same + self._sharing_paths())

    def change_save_path(self) -> None:
        """Later saves go to the same prefix in another way, if there is one."""
        others = [each for each in self._sharing_paths() if each != self.place.save_path]
        if others and not self.prunes:
            self._settle(self.place.to, others)

    def move(self) -> None:
        names = [each for each in _DESTINATIONS if each not in self.folders]
        if names and self.place.folder == self.saves[-1].folder:
            folder, to = self.place.folder, self.draw(st.sampled_from(names))
            self.folders.add(to)
            do = self.draw(st.sampled_from(get_args(Move.model_fields["do"].annotation)))
            self.steps.append(Move(do=do, folder=str(folder), to=to))
            prefix = PurePosixPath(self.place.to).name
            self.place = self.place.model_copy(update={"to": f"{to}/{prefix}"})

    def restart(self, of: Save | None, fewest_ranks: int = 1) -> None:
        """A fresh job restores that save, or else the latest."""
        most = self.plan.most_ranks
        self.steps += [Start(ranks=max(self.draw(rank_counts(most)), min(fewest_ranks, most)))]
        self.roll_back(of)

    def roll_back(self, to: Save | None) -> None:
        self.steps.append(Restore(of=to.label if to else None))

    def any_save(self) -> Save | None:
        return self.draw(st.sampled_from([None, *self.saves]))

    def interruption(self) -> Interruption:
        draw, ranks = self.draw, self.ranks
        rank = draw(st.sampled_from([*range(ranks), ranks - 1]))
        # A held chief only makes the others wait, so that comes less often.
        faults: dict[Fault, int] = {"kill": 4, "disk-full": 3, "hold": 4 if rank else ranks > 1}
        slots = self.plan.space.capabilities.optimizers[self.plan.model.optimizer]
        parts = len(self.plan.model.tables) * (1 + slots)
        points = self.storage.points_per_part * parts + self.storage.points_per_rank
        of_chief = points + self.storage.points_of_chief
        all_at_once = ranks > 1 and draw(weighted({False: 3, True: 1}))
        return Interruption(
            fault=draw(weighted(faults)),
            rank=rank,
            point=draw(st.sampled_from(range(1, 1 + (points if rank else of_chief)))),
            others=draw(st.sampled_from(range(1, 1 + of_chief))) if all_at_once else None,
        )

    def damage(self, how: Harm) -> None:
        draw = self.draw
        # A cut between two rows is the hardest to notice.
        shares = st.sampled_from([0.25, 0.5, 0.75]) | st.sampled_from(range(1000)).map(
            lambda thousandths: thousandths / 1000
        )
        self.steps.append(
            Damage(
                how=how,
                file=draw(st.sampled_from([*self.storage.file_kinds, None, None, None])),
                number=draw(st.sampled_from(range(24))),
                at=draw(shares),
                other=draw(st.sampled_from([0, *range(6)])),
            )
        )

    def _prefix(self) -> str:
        return self.draw(st.sampled_from(_PREFIXES))

    def _save_paths(self) -> list[str | None]:
        own = self.plan.model.options.get("save_path")
        if own not in self.storage.interchangeable:
            return [None]
        fixed = self.plan.space.save_path
        return [fixed] if fixed else list(self.storage.interchangeable)

    def _sharing_paths(self) -> list[str | None]:
        return [each for each in self._save_paths() if each not in self.storage.prunes]

    def _settle(self, to: str, save_paths: list[str | None]) -> None:
        path = self.draw(st.sampled_from(save_paths))
        prunes = (path or self.plan.model.options.get("save_path")) in self.storage.prunes
        keep = self.draw(st.sampled_from([1, 1, 2])) if prunes else None
        self.place = Save(to=to, save_path=path, keep=keep)
