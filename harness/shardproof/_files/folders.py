"""Reads a folder, so that each file in it is state, or bytes, or left out by a named rule.

A format's reader says which files it has accounted for. All others come through here, and any file
that nothing recognises is compared as bytes. So a new kind of file cannot be passed over.
"""

import os
import re
from collections.abc import Set

from shardproof._core.errors import UsageError
from shardproof._core.words import first_few
from shardproof._files import left_out, series
from shardproof._files.contents import Checkpoint
from shardproof._files.files import in_number_order
from shardproof._files.format_table import FILES, FOLDERS, Reading
from shardproof._files.formats.text_files import read_side_file
from shardproof._files.layouts import layout_table
from shardproof._files.layouts.pointers import follow_pointer
from shardproof._files.layouts.saved_folder import SavedFolder
from shardproof._files.regions import Region, read_ahead
from shardproof._files.stores import StorePath

LOOSE_FILES = "a folder of files"  # A kind of checkpoint.
_DEEPEST = 12
_SHARD = re.compile(r".*-\d+-of-\d+\.(safetensors|bin|h5|msgpack)")


def read_file(path: StorePath, reading: Reading) -> Checkpoint:
    checkpoint = reading.read(path, FILES) or read_side_file(path)
    for check in layout_table.OF_FILES:
        checkpoint.has_a_loader |= check(checkpoint)
    return checkpoint


class FolderReader:
    def __init__(self, reading: Reading, visited: Set[StorePath] = frozenset()) -> None:
        self._reading = reading
        self._visited = set(visited)

    def read(
        self, folder: StorePath, depth: int = 0, claimed: Set[StorePath] = frozenset()
    ) -> Checkpoint:
        """Reads the main checkpoint and all that lies beside it.

        `claimed` are files in it or below it that belong to the checkpoint of a folder above.
        """
        if depth > _DEEPEST:
            raise UsageError(f"{folder} lies more than {_DEEPEST} folders deep")
        self._visited.add(folder.resolve())
        main = None if claimed else self._reading.read(folder, FOLDERS)
        checkpoint = main or Checkpoint(str(folder))
        checkpoint.has_a_loader |= bool(main)
        checkpoint.files |= claimed
        was_empty = not (checkpoint.has_arrays or checkpoint.values or checkpoint.problems)
        parts = self._parts(folder, checkpoint, depth)
        primary = {entry: part for entry, (_, part) in parts.items() if part.kind}
        is_alone = len(primary) == 1 and was_empty and not claimed
        for entry, (label, part) in parts.items():
            checkpoint.take_whole_file(label, part)
            checkpoint.include(part, "" if is_alone and entry in primary else f"{label}/")
        if is_alone:
            ((entry, part),) = primary.items()
            checkpoint.chosen, checkpoint.kind = part.chosen, part.kind if entry.is_dir() else ""
        elif primary:
            checkpoint.chosen += f", with {first_few([each.name for each in primary])}"
        if (main or primary) and checkpoint.kind in ("", "transformers"):
            checkpoint.kind = LOOSE_FILES
        by_name = {entry.name: part for entry, (_, part) in parts.items()}
        saved = SavedFolder(folder, checkpoint, by_name, lambda x: self._reading.read(x, FILES))
        for check in layout_table.OF_FOLDERS:
            if check(saved):
                checkpoint.has_a_loader, checkpoint.kind = True, checkpoint.kind or LOOSE_FILES
        return checkpoint

    def _parts(
        self, folder: StorePath, checkpoint: Checkpoint, depth: int
    ) -> dict[StorePath, tuple[str, Checkpoint]]:
        """Returns what each entry holds, with a label that has no step in it."""
        if checkpoint.tables:  # Their folder may have been found by another spelling of its path.
            real = folder.resolve().key
            below = (x.key for x in checkpoint.files if x.key.is_relative_to(real))
            checkpoint.files |= {folder / key.relative_to(real) for key in below}
        pointed_at = follow_pointer(folder, checkpoint)
        entries = [x for x in folder.iterdir() if x not in checkpoint.files]
        entries = [x for x in entries if x == pointed_at or self._is_wanted(x, checkpoint)]
        labels, earlier = self._labels(entries, pointed_at, checkpoint, depth)
        # An index comes before the shards that it accounts for, and a folder before links to it.
        order = sorted(
            labels, key=lambda x: (x.suffix != ".json", x.is_symlink(), in_number_order(x.name))
        )
        claimed = [
            x for x in checkpoint.files if x.key.is_relative_to(folder.key) and x.parent != folder
        ]
        parts = {}
        for entry in read_ahead(order, lambda x: [Region(x, 0, 1)] if x.is_file() else []):
            if entry in checkpoint.files:
                continue
            if entry.is_dir() and entry.resolve() in self._visited:
                checkpoint.leave_out(left_out.LINKS, entry)
                continue
            if entry.is_dir():
                part = self.read(
                    entry, depth + 1, {x for x in claimed if entry.key in x.key.parents}
                )
            else:
                part = self._file(entry, checkpoint)
            if entry == pointed_at or entry in earlier:
                self._judge_latest(entry, part, earlier.get(entry, []), entry == pointed_at, depth)
            checkpoint.files |= {entry, *part.files}
            parts[entry] = labels[entry], part
        return parts

    def _is_wanted(self, entry: StorePath, checkpoint: Checkpoint) -> bool:
        if rule := left_out.rule_for(entry):
            checkpoint.leave_out(rule, entry)
            if rule == left_out.UNFINISHED:
                checkpoint.warnings.append(f"a save did not finish, and left {entry.name}")
        elif entry.exists():
            return True
        elif (target := entry.store.link_target(entry.key)) and not os.path.exists(entry.key):
            checkpoint.problems.append(f"{entry.name} is a link to {target}, which is missing")
        else:
            checkpoint.leave_out(left_out.SPECIAL, entry)
        return False

    def _labels(
        self, entries: list[StorePath], pointed_at: StorePath | None, into: Checkpoint, depth: int
    ) -> tuple[dict[StorePath, str], dict[StorePath, list[StorePath]]]:
        """Returns the entries to read, with their labels and with the older saves of each."""
        labels, earlier = dict[StorePath, str](), {}
        for label, members in series.grouped(entries).items():
            if pointed_at not in members and not series.is_series(
                members, lambda x: self._peek(x, depth)
            ):
                labels |= {each: each.name for each in members}
                continue
            at = members.index(pointed_at) if pointed_at in members else len(members) - 1
            labels[members[at]] = label
            if at:
                earlier[members[at]] = members[:at]
            into.leave_out(left_out.OLDER, *members[:at])
            into.leave_out(left_out.NEWER, *members[at + 1 :])
            if members[at + 1 :]:
                into.warnings.append(f"{members[-1].name} is later, but would not be loaded")
        return labels, earlier

    def _peek(self, entry: StorePath, depth: int) -> Checkpoint:
        """Reads an entry that may turn out not to be wanted."""
        if entry.is_dir():
            return FolderReader(self._reading, self._visited).read(entry, depth + 1)
        return read_file(entry, self._reading)

    def _file(self, path: StorePath, checkpoint: Checkpoint) -> Checkpoint:
        if not _SHARD.fullmatch(path.name):
            return read_file(path, self._reading)
        part = read_side_file(path)
        if not any(path.parent.glob("*.index*.json")):
            part.kind = "weights in shards"
            checkpoint.problems.append(
                f"there is no index for {path.name}; give that file to read it"
            )
        return part

    def _judge_latest(
        self,
        entry: StorePath,
        part: Checkpoint,
        earlier: list[StorePath],
        is_named: bool,
        depth: int,
    ) -> None:
        among = f" among {len(earlier) + 1}" if earlier else ""
        part.chosen += (
            ", which its pointer names" if is_named else f", the last{among} by its number"
        )
        if not entry.is_dir():
            return
        # A loader takes that one, even if a killed save left nothing there.
        if not part.kind and (self._peek(earlier[-1], depth).kind if earlier else not part.raw):
            part.kind = LOOSE_FILES
            part.problems.append(f"{entry.name} holds no checkpoint")
        elif earlier and earlier[-1].is_dir():
            before, now = (
                {series.without_steps(x.name) for x in y.iterdir()} for y in (earlier[-1], entry)
            )
            if lost := sorted(name for name in before - now if not left_out.rule_for_name(name)):
                part.warnings.append(f"it lacks {first_few(lost, 4)}, which {earlier[-1].name} has")
