"""Says where in a case something was seen, and what its checkpoint had been through by then."""

from shardproof._core.json_files import Record


class CheckpointFacts(Record):
    """What a checkpoint of a history has been through. Each field is a fact for the ledger."""

    path: str
    save_path: str
    earlier_saves: int  # By the job that saved it.
    overwrites: bool = False  # Its name had been saved to before.
    followed: bool = False  # Another save went into its folder afterwards,
    overtaken: bool = False  # under another prefix.
    rewound: bool = False  # Before it was saved, a job had gone back to an older save.
    moved: bool = False
    latest: bool = False  # The system was asked which save is the latest.
    earlier_job: bool = False  # Of a leak: the job that prunes the checkpoint did not save it.
    live: bool = False  # The job that restores it is not a fresh one.
    after_fault: bool = False  # It was saved into a folder that a fault had struck.
    damage: str | None = None
    file: str | None = None  # The kind of file that was damaged,
    other_file: str | None = None  # and of the one that it was swapped with, if that differs.
    fault: str | None = None  # What interrupted a save: this one, or a later one.
    fault_rank: int | None = None
    interrupted: bool = False  # It was this one.
    acknowledged: bool = False  # The chief's save returned all the same.

    def __str__(self) -> str:
        remarks = {
            "saved over": self.overwrites,
            "then another save": self.followed and not (self.overtaken or self.fault),
            "then another prefix": self.overtaken,
            "after going back": self.rewound,
            "moved": self.moved,
            "as the latest": self.latest,
            "from an earlier job": self.earlier_job,
            "into a live job": self.live,
            "saved after a fault": self.after_fault,
            f"{self.file} file: {self.damage}": self.damage,
            f"{self.fault} of rank {self.fault_rank}": self.fault,
            "in a later save": self.fault and not self.interrupted,
            "the chief returned": self.acknowledged,
        }
        return ", ".join([repr(self.path), *(text for text, holds in remarks.items() if holds)])


class Location(Record):
    """Where in its case something was seen."""

    step: str
    saved_ranks: int
    restored_ranks: int | None = None
    slots: str | None = None
    loader: str | None = None
    leftovers: bool = False  # Another rank count had saved in the checkpoint's folder before.
    resaved: bool = False  # The job that saved the checkpoint had restored another.
    past: CheckpointFacts | None = None
    step_number: int | None = None  # In a history, counted from 1.

    @property
    def is_damaged(self) -> bool:
        return bool(self.past and self.past.damage)

    def at(self, step: str) -> "Location":
        return self.model_copy(update={"step": step})

    def noting(self, **facts: object) -> "Location":
        """Adds facts to its past, if it has one."""
        return self.model_copy(update={"past": self.past and self.past.model_copy(update=facts)})

    def __str__(self) -> str:
        counts = "→".join(str(each) for each in (self.saved_ranks, self.restored_ranks) if each)
        past = f"; {self.past}" if self.past else ""
        loader = f" by {self.loader}" if self.loader else ""
        return f"{self.step}{loader}, {counts} rank{'' if counts == '1' else 's'}{past}"
