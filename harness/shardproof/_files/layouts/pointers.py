"""Follows the file by which a trainer names its latest save."""

import re

from shardproof._files.contents import Checkpoint
from shardproof._files.formats.marks import is_deepspeed
from shardproof._files.series import without_steps
from shardproof._files.stores import StorePath

_MEGATRON = "latest_checkpointed_iteration.txt"
_DEEPSPEED = "latest"
_OTHERS = ("latest.txt", "last_checkpoint")  # The second is that of Detectron2 and MMEngine.
_LONGEST = 4096


def follow_pointer(folder: StorePath, checkpoint: Checkpoint) -> StorePath | None:
    """Returns the entry of the folder that would be loaded, which may be missing."""
    entries = [each for each in folder.iterdir() if each not in checkpoint.files]
    folders = [each for each in entries if each.is_dir()]
    of_deepspeed = [each for each in folders if is_deepspeed(each)]
    for pointer in (folder / name for name in (_MEGATRON, _DEEPSPEED, *_OTHERS)):
        if not pointer.is_file() or pointer.is_symlink() or pointer.status().size > _LONGEST:
            continue
        text = pointer.head(_LONGEST).decode(errors="replace").strip()
        name = _name_in(pointer, text.lstrip("\ufeff"))
        is_of_a_trainer = pointer.name == _MEGATRON or (pointer.name == _DEEPSPEED and of_deepspeed)
        labels = {without_steps(each.name) for each in entries if each != pointer}
        if not (is_of_a_trainer or without_steps(name) in {*labels, "global_stepN"}):
            continue  # It is some other file of that name.
        checkpoint.files.add(pointer)
        if is_of_a_trainer and text.startswith("\ufeff"):
            checkpoint.lacks.append(f"{pointer.name} starts with a BOM, which its loader misreads")
        if not name:
            checkpoint.problems.append(f"{pointer.name} names no save")
        elif folder / name not in entries:
            checkpoint.problems.append(f"{pointer.name} names {name[:200]}, which is missing")
        return folder / name if name else None
    of_megatron = [x for x in folders if re.fullmatch(r"iter_\d{7}", x.name) and _is_megatron(x)]
    for saves, name in (of_deepspeed, _DEEPSPEED), (of_megatron, _MEGATRON):
        if saves and not (folder / name).exists():
            checkpoint.lacks.append(
                f"the file {name!r} is missing, so a job would start afresh; if yours names its "
                f"save, give that folder, such as {saves[-1].name}"
            )
    return None


def _name_in(pointer: StorePath, text: str) -> str:
    if pointer.name != _MEGATRON:
        name = text.rstrip("/").rpartition("/")[2]
        return "" if name in (".", "..") or "\0" in name else name
    if re.fullmatch(r"[0-9]{1,30}", text):
        return f"iter_{int(text):07}"
    return text if text == "release" else ""


def _is_megatron(folder: StorePath) -> bool:
    return any(folder.glob("mp_rank_*")) or b"sharded_backend" in (folder / "metadata.json").head(
        512
    )
