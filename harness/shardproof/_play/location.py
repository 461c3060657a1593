"""Says where in a case something was seen, and what its checkpoint had been through by then."""

from shardproof._core.json_files import Record
from shardproof._core.words import plural

_FAULTS = {"kill": "was killed", "disk-full": "ran out of disk space", "hold": "was held up"}
_DAMAGE = {
    "remove": "deleted",
    "remove-shard": "deleted with the rest of its shard",
    "empty": "emptied",
    "truncate": "cut short",
    "flip": "changed in one bit",
    "duplicate": "copied under another name",
    "swap": "swapped with another",
    "substitute": "replaced by that of the previous save",
}
_MOMENTS = {
    "plant": "before the first save",
    "save": "after the save",
    "restore": "after the restore",
    "untouched": "after a warm start that was not to touch it",
    "train": "in training after the save",
    "resume": "in training after the restore",
    "chain": "in the save that follows the restore",
}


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

    def events_in_words(self) -> list[str]:
        """Gives a sentence for each thing that befell the checkpoint after its save began."""
        events = []
        if self.fault:
            save = "that save" if self.interrupted else "a later save"
            returned = ", but rank 0's save returned" if self.acknowledged else ""
            fault = _FAULTS.get(self.fault, self.fault)
            events.append(f"Rank {self.fault_rank} {fault} during {save}{returned}.")
        if self.overtaken:
            events.append("A later save went into the same folder, under another prefix.")
        elif self.followed and not self.fault:
            events.append("A later save went into the same folder.")
        if self.moved:
            events.append("The folder was moved or copied.")
        if self.damage:
            file = "One file" if self.file in (None, "other") else f"One {self.file} file"
            events.append(f"{file} was {_DAMAGE.get(self.damage, self.damage)}.")
        if self.earlier_job:
            events.append("A later job was to prune the checkpoint.")
        return events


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

    @property
    def moment(self) -> str:
        """Says when a wrong part was seen, as the end of a sentence. It may be empty."""
        return _MOMENTS.get(self.step, "")

    def story(self, has_failed: bool = False) -> str:
        """Says in full sentences who saved, what befell the checkpoint, and who restored it."""
        past = self.past or CheckpointFacts(path="", save_path="", earlier_saves=0)
        savers, tried = plural(self.saved_ranks, "rank"), self.step if has_failed else None
        if self.step == "plant":
            return f"The job had {savers}, and had not saved yet."
        circumstances = {
            "over an earlier checkpoint": past.overwrites,
            "in a folder that a fault had struck": past.after_fault,
            "after a job had gone back to an older save": past.rewound,
        }
        verb = "tried to save" if tried == "save" else "saved"
        saved = " ".join([savers, verb, *filter(circumstances.get, circumstances)])
        events = past.events_in_words()
        if not self.restored_ranks:
            return " ".join([f"{saved}.", *events])
        manner = {
            "the latest checkpoint": past.latest,
            "into a running job": past.live,
            f"with the loader {self.loader!r}": self.loader,
        }
        verb = "tried to restore" if tried == "restore" else "restored"
        restored = " ".join(
            [plural(self.restored_ranks, "rank"), verb, *filter(manner.get, manner)]
        )
        if events:
            return " ".join([f"{saved}.", *events, f"Then {restored}."])
        return f"{saved}, and {restored}."
