"""Reads and compares the checkpoints that the runs of a command leave."""

import math
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from shardproof._core.errors import MissingPackage, UsageError
from shardproof._core.progress import activity
from shardproof._files.checksums import failures
from shardproof._files.contents import Checkpoint
from shardproof._files.diff import compare_checkpoints
from shardproof._files.files import Workspace
from shardproof._files.reading import CheckpointReader
from shardproof._files.selection import Selection
from shardproof._resume.command import CommandRun
from shardproof._state.comparison import Comparison

# These count a job's saves or record its timings, so they differ after any restart.
_BOOKKEEPING = (
    "save_counter",
    "*/save_counter",
    "*trainer_state.json/log_history*",
    "*trainer_state.json/stateful_callbacks.TrainerControl.*",
    "*_results.json/*",
)
# TensorFlow saves the batches that it has prefetched, and how many those are depends on timing.
_ITERATOR = "/.ATTRIBUTES/ITERATOR_STATE"
_RATE = re.compile(r"(.*[./])(lr|learning_rate)")
_TOTAL = re.compile(r".*[./](T_max|total_iters|total_steps|num_training_steps|decay_steps)")


class States:
    def __init__(self, inside: str, ignored: Sequence[str], workspace: Workspace) -> None:
        """`inside` is where the checkpoint lies in a run's folder."""
        self._inside = inside
        # A pattern may stand for any levels of a name: a file, a key in it, or all below a key.
        levels = product(("", "*[./]"), ignored, ("", "[./]*"))
        self._selection = Selection(ignored=[*_BOOKKEEPING, f"*{_ITERATOR}", *map("".join, levels)])
        self._workspace = workspace
        self.has_left_out_an_iterator = False

    def read(self, folder: Path) -> Checkpoint:
        """It is empty if the folder holds nothing. Whatever is wrong with it is in `problems`."""
        with activity("reading a checkpoint"):
            try:
                found = CheckpointReader(self._workspace, everything=True).find(
                    folder / self._inside
                )
            except MissingPackage:
                raise
            except UsageError as error:
                found = Checkpoint("", problems=[str(error)])
            found = found or Checkpoint("")
            self.has_left_out_an_iterator |= any(x.endswith(_ITERATOR) for x in found.weights)
            checkpoint = self._selection.apply(found)
            checkpoint.problems += failures(checkpoint.checksums, lambda _: None)
        checkpoint.problems = [each.replace(str(folder), "{dir}") for each in checkpoint.problems]
        return checkpoint

    def read_new(self, run: CommandRun, reference: Path | None) -> Checkpoint:
        """Reads the run's folder without what earlier runs left and the reference lacks."""
        for parent, _, names in os.walk(run.folder, topdown=False):
            for path in (Path(parent, name) for name in names):
                has_twin = reference and os.path.lexists(reference / path.relative_to(run.folder))
                if path not in run.written and not has_twin:
                    path.unlink()
            if not os.listdir(parent) and Path(parent) != run.folder:
                os.rmdir(parent)
        return self.read(run.folder)


def differences(first: Checkpoint, second: Checkpoint) -> list[Comparison]:
    with activity("comparing two checkpoints"):
        return [each for each in compare_checkpoints(first, second, lambda _: None) if each.differs]


def is_small(comparison: Comparison, checkpoint: Checkpoint) -> bool:
    """Tells whether it is of a single number or a line of text, such as a count or a time."""
    weight = checkpoint.weights.get(comparison.part.name)
    if weight:
        return weight.size < 100 if weight.dtype == "bytes" else math.prod(weight.shape) == 1
    return comparison.part.role == "value" and not checkpoint.values.get(
        comparison.part.name, ""
    ).startswith("[")


def shows_training(earlier: Checkpoint, later: Checkpoint) -> bool:
    """Tells whether more than a count of steps has changed, or else a comparison shows nothing."""

    def is_trained(each: Comparison) -> bool:
        if weight := later.weights.get(each.part.name):
            return "float" in weight.dtype or not is_small(each, later)
        is_rate = _RATE.fullmatch(each.part.name)
        is_table = any(table.part.name == each.part.name for table in later.tables)
        return is_table or ("." in later.values.get(each.part.name, "") and not is_rate)

    return any(map(is_trained, differences(earlier, later)))


def rewritten(checkpoint: Checkpoint, run: CommandRun) -> Selection:
    """Selects the parts of the checkpoint that the run saved anew."""
    is_new = {}
    for prefix, sources in checkpoint.sources.items():
        files = [x for each in sources for x in ([each] if each.is_file() else each.files_below())]
        sizes = {Path(path.key): path.status().size for path in files}
        new = sum(size for path, size in sizes.items() if path in run.written)
        # To write a small file of settings again is no save.
        is_new[prefix] = 2 * new > max(sizes.values(), default=0)

    def is_wanted(name: str) -> bool:
        return is_new.get(max(filter(name.startswith, is_new), key=len, default=""), False)

    return Selection(condition=is_wanted)


def schedule_follows_total(
    short: Checkpoint, full: Checkpoint, totals: tuple[int, int]
) -> str | None:
    """Names a value by which the learning rate seems to depend on the total of steps."""
    for name, text in full.values.items():
        if _TOTAL.fullmatch(name) and (short.values.get(name), text) == tuple(map(str, totals)):
            return name
        if rate := _RATE.fullmatch(name):
            # Both runs have come to the end of the schedule, however long each was.
            initial = full.values.get(f"{rate[1]}initial_lr", text)
            if short.values.get(name) == text != initial:
                return name
    return None
