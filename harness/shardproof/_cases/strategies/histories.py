"""These strategies draw the life of a checkpoint: where it goes, and what befalls it."""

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
from shardproof._cases.strategies.keys import weighted
from shardproof._cases.strategies.plans import plans
from shardproof._cases.strategies.quantities import rank_counts
from shardproof._cases.strategies.steps import feeds, loads
from shardproof._cases.support import export_paths

_FOLDERS = ("checkpoints", "run-7", "2024-01-05", "v1.2", "my run", "模型", "lr=0.1,bs=64")
_PREFIXES = ("ckpt", "best", "last", "model.ckpt", "my-model", "epoch 3", "étape", "step-5")
_DESTINATIONS = ("backup", "archive/old-runs", "cold storage", "复制")
_SPELLINGS: dict[Spelling | None, int] = {None: 3, "absolute": 2, "dotted": 1, "link": 1}


class History:
    """Builds a history step by step, inside `@st.composite`. Each method draws one event.

    It starts with one job of at least `fewest_ranks` ranks. The system must describe its files.
    """

    def __init__(self, draw: st.DrawFn, fewest_ranks: int = 1) -> None:
        self._draw = draw
        self.plan = plan = draw(plans(jobs=1, mostly_ordinary=True))
        """The drawn model and keys."""
        if not (storage := plan.space.capabilities.storage):
            raise ValueError(f"{plan.space.system} does not describe its files")
        self._storage = storage
        ranks = max(plan.ranks[0], min(fewest_ranks, plan.most_ranks))
        self.steps: list[Step] = [Start(ranks=ranks), *plan.planting]
        """The steps so far. You may add your own."""
        self.saves: list[Save] = []
        """The saves so far."""
        self._ranks_of: dict[Save, int] = {}
        self._place = Save()  # Where and how the job saves now.
        self._folders: set[str] = set()
        self.change_folder()
        if plan.space.is_opening:
            # A known bug of awkward paths must not hide the rest. Keeping 1 would show no loss.
            ordinary = {"to": Save().to, "keep": 2 if self.prunes else None}
            self._place = self._place.model_copy(update=ordinary)

    def case(self) -> Case:
        """Makes a case of the steps so far."""
        spelling = self._draw(weighted(_SPELLINGS))
        return self.plan.case(self.steps).model_copy(update={"spelling": spelling, "history": True})

    @property
    def ranks(self) -> int:
        """This is the rank count of the current job."""
        return [step.ranks for step in self.steps if isinstance(step, Start)][-1]

    @property
    def prunes(self) -> bool:
        """Says whether the job now saves in a way that deletes its older checkpoints."""
        return self._place.keep is not None

    @property
    def tracks_latest(self) -> bool:
        """Says whether the job now saves in a way that records which checkpoint is the latest."""
        own = self.plan.model.options.get("save_path")
        return (self._place.save_path or own) in self._storage.tracks_latest

    def train(self) -> None:
        """Takes a step on old keys and, for a while, new ones, so that no two saves are alike."""
        so_far = sum(isinstance(step, Train) for step in self.steps)
        keys = {
            name: pool[: max(1, len(pool) * (so_far + 3) // 8)]
            for name, pool in self.plan.keys.items()
        }
        self.steps.append(Train(keys=keys, feed=self._draw(feeds())))

    def remove(self) -> None:
        """Removes some rows, or all."""
        stride = self._draw(st.sampled_from([1, 2, 3]))
        plan = self.plan
        keys = {name: (plan.planted[name] + pool)[::stride] for name, pool in plan.keys.items()}
        self.steps.append(Remove(keys=keys))

    def save(self, interrupted: bool = False) -> None:
        """Saves, and adds the step to `saves`. A restart must follow an interrupted save."""
        interrupt = self._interruption() if interrupted else None
        self._add(self._place.model_copy(update={"interrupt": interrupt}))

    def export(self) -> None:
        """Exports the model to a folder of its own, if the system can. That counts as a save."""
        if paths := export_paths(self.plan.model, self.plan.space.capabilities):
            to = f"export/{len(self.saves) + 1}"
            self._add(Save(to=f"{to}/model", save_path=self._draw(st.sampled_from(paths))))

    def load(self, of: Save) -> None:
        """Starts a fresh job that loads that save with a loader, if any can, and then ends."""
        for job in self._draw(loads(self.plan, of, self._ranks_of[of]))[:1]:
            self.steps += job

    def resume(self, fewest_ranks: int = 1) -> None:
        """Starts a fresh job on the last save, as an operator would after a fault.

        If that is refused, the job tries the save before it, and in the end starts from nothing.
        """
        self.restart(None if self.tracks_latest else self.saves[-1], fewest_ranks)

    def change_folder(self) -> None:
        """Later saves go to a new folder, perhaps by another save path."""
        name = self._draw(st.sampled_from([each for each in _FOLDERS if each not in self._folders]))
        self._folders.add(name)
        below = self._draw(st.sampled_from(["", "", "", *(f"{each}/" for each in _FOLDERS[:3])]))
        self._settle(f"{name}/{below}{self._prefix()}", self._save_paths())

    def change_prefix(self) -> None:
        """Later saves go beside the earlier ones, unless those have the folder to themselves."""
        if self.prunes:
            self.change_folder()
        else:
            same = [self._place.save_path] * 2
            self._settle(f"{self._place.folder}/{self._prefix()}", same + self._sharing_paths())

    def change_save_path(self) -> None:
        """Later saves go to the same prefix in another way, if there is one."""
        others = [each for each in self._sharing_paths() if each != self._place.save_path]
        if others and not self.prunes:
            self._settle(self._place.to, others)

    def move(self) -> None:
        """Moves or copies the folder of the last save. A restart must follow."""
        names = [each for each in _DESTINATIONS if each not in self._folders]
        if names and self._place.folder == self.saves[-1].folder:
            folder, to = self._place.folder, self._draw(st.sampled_from(names))
            self._folders.add(to)
            do = self._draw(st.sampled_from(get_args(Move.model_fields["do"].annotation)))
            self.steps.append(Move(do=do, folder=str(folder), to=to))
            prefix = PurePosixPath(self._place.to).name
            self._place = self._place.model_copy(update={"to": f"{to}/{prefix}"})

    def restart(self, of: Save | None, fewest_ranks: int = 1) -> None:
        """Starts a fresh job that restores that save, or the latest if it is None."""
        most = self.plan.most_ranks
        self.steps += [Start(ranks=max(self._draw(rank_counts(most)), min(fewest_ranks, most)))]
        self.roll_back(of)

    def roll_back(self, to: Save | None) -> None:
        """Restores that save, or the latest if it is None, into the current job."""
        self.steps.append(Restore(of=to.label if to else None))

    def _add(self, save: Save) -> None:
        self.saves.append(save.model_copy(update={"label": f"save {len(self.saves) + 1}"}))
        self.steps.append(self.saves[-1])
        self._ranks_of[self.saves[-1]] = self.ranks

    def _interruption(self) -> Interruption:
        draw, ranks = self._draw, self.ranks
        rank = draw(st.sampled_from([*range(ranks), ranks - 1]))
        # A held chief only makes the others wait, so that comes less often.
        faults: dict[Fault, int] = {"kill": 4, "disk-full": 3, "hold": 4 if rank else ranks > 1}
        slots = self.plan.space.capabilities.optimizers[self.plan.model.optimizer]
        parts = len(self.plan.model.tables) * (1 + slots)
        points = self._storage.points_per_part * parts + self._storage.points_per_rank
        of_chief = points + self._storage.points_of_chief
        all_at_once = ranks > 1 and draw(weighted({False: 3, True: 1}))
        return Interruption(
            fault=draw(weighted(faults)),
            rank=rank,
            point=draw(st.sampled_from(range(1, 1 + (points if rank else of_chief)))),
            others=draw(st.sampled_from(range(1, 1 + of_chief))) if all_at_once else None,
        )

    def damage(self, how: Harm) -> None:
        """Harms one file of the latest save. A restart must follow."""
        draw = self._draw
        # A cut between two rows is the hardest to notice.
        shares = st.sampled_from([0.25, 0.5, 0.75]) | st.sampled_from(range(1000)).map(
            lambda thousandths: thousandths / 1000
        )
        self.steps.append(
            Damage(
                how=how,
                file=draw(st.sampled_from([*self._storage.file_kinds, None, None, None])),
                number=draw(st.sampled_from(range(24))),
                at=draw(shares),
                other=draw(st.sampled_from([0, *range(6)])),
            )
        )

    def _prefix(self) -> str:
        return self._draw(st.sampled_from(_PREFIXES))

    def _save_paths(self) -> list[str | None]:
        own = self.plan.model.options.get("save_path")
        if own not in self._storage.interchangeable:
            return [None]
        space, options = self.plan.space, self.plan.model.options
        paths = self._storage.interchangeable
        usable: list[str | None] = [
            x for x in paths if not space.excludes({**options, "save_path": x})
        ]
        return [space.save_path] if space.save_path in usable else usable

    def _sharing_paths(self) -> list[str | None]:
        return [each for each in self._save_paths() if each not in self._storage.prunes]

    def _settle(self, to: str, save_paths: list[str | None]) -> None:
        path = self._draw(st.sampled_from(save_paths))
        prunes = (path or self.plan.model.options.get("save_path")) in self._storage.prunes
        keep = self._draw(st.sampled_from([1, 1, 1, 2, 2, 3])) if prunes else None
        self._place = Save(to=to, save_path=path, keep=keep)
