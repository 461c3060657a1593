"""Saves and restores a store, in files like TFRA's. It is correct, but for the bugs it is given.

A rank's save is a generator. It yields the name of each file operation before it does it, and
WAITING while it waits for the other ranks.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np

from shardproof._state.state import split_rows

WAITING = object()

_UNCHECKED = (
    *("tfra-missing-shard-is-silent", "tfra-tables-have-no-checksum"),
    *("tfra-empty-file-reshards", "tfra-publishes-before-ranks-write"),
)
# Each bug, with the shipped ledger's entries whose harm it does. The first three lack a manifest.
BUGS = {
    "has-no-manifest": _UNCHECKED,
    "shares-table-folders": (
        *_UNCHECKED,
        *("tfra-stale-shards", "tfra-prefixes-share-tables", "tfra-overwrite-is-not-atomic"),
    ),
    "does-not-wait": (*_UNCHECKED, "tfra-save-returns-early"),
    "keeps-live-rows": ("tfra-rollback-keeps-rows",),
    "loses-nested-slots": ("tfra-nested-optimizer-loses-slots",),
    "loses-ranks-of-weights": ("tfra-weights-callback-loses-ranks",),
    "misreads-brackets": ("tfra-brackets-in-name",),
    "hyphen-stops-pruning": ("tfra-hyphen-stops-pruning",),
    "refuses-long-names": ("tfra-long-name-cannot-save",),
    "finds-no-latest": ("tf-latest-is-silently-none",),
}


def checksum(content):
    return hashlib.sha256(content).hexdigest()


def write(path, content):
    partial = path.with_name(f"{path.name}.partial")
    yield f"write {partial.name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.write_bytes(content)
    yield f"rename {path.name}"
    partial.replace(path)


def write_sealed(path, value):
    """With a checksum that covers its kind too, so that it cannot pass for another file."""
    text = json.dumps(value).encode()
    yield from write(path, checksum(path.suffix.encode() + text).encode() + text)


def unsealed(path):
    content = path.read_bytes()
    if checksum(path.suffix.encode() + content[64:]).encode() != content[:64]:
        raise ValueError(f"{path.name} is corrupt")
    return json.loads(content[64:])


def delete_tables_without_index(folder):
    """As TFRA does. So what a hyphen left is deleted once the folder has another name."""
    indexes = b"".join(each.read_bytes() for each in folder.glob("*.index"))
    for tables in folder.glob("tables*"):
        if f'"{tables.name}"'.encode() not in indexes:
            shutil.rmtree(tables)


class Checkpoints:
    def __init__(self, store, workdir, salt, bugs):
        self.store, self.workdir, self.salt, self.bugs = store, workdir, salt, bugs
        self.has_manifest = not bugs & set(list(BUGS)[:3])
        self.begun = 0

    def path(self, spelt):
        return self.workdir / spelt.removeprefix("/proc/self/cwd/")

    def name(self, prefix, save_path):
        numbers = dict.fromkeys(("checkpoint", "manager"), self.store.saves + 1)
        number = (numbers | {"hvd-saver": self.store.dense["counter"]}).get(save_path)
        return prefix if number is None else f"{prefix}-{number}"

    def start_save(self, prefix, save_path, keep):
        """Returns the checkpoint's name, and a generator for each rank."""
        if "refuses-long-names" in self.bugs and max(map(len, self.store.tables)) >= 85:
            raise OSError("File name too long")
        name = self.name(prefix, save_path)
        self.begun += 1
        self.store.saves += save_path in ("checkpoint", "manager")
        path, unique = self.path(name), f"{self.salt}.{self.begun}"
        shared = name.removeprefix(prefix) if save_path != "hvd-saver" else f".{unique}"
        shares = "shares-table-folders" in self.bugs
        index = {"name": path.name, "data": f"{unique}.data-00000-of-00001", "files": {}}
        index["tables"] = f"tables{shared}" if shares else f"tables.{unique}"
        written = set()
        ranks = [self.save_rank(rank, path, index, written) for rank in range(self.store.ranks)]
        keep = keep if save_path == "manager" else None
        leaks_tables = "hyphen-stops-pruning" in self.bugs and "-" in prefix
        ranks[0] = self.save_chief(ranks[0], path, index, written, save_path, keep, leaks_tables)
        return name, ranks

    def save_rank(self, rank, path, index, written):
        for number, (part, rows) in enumerate(self.store.shards[rank].items()):
            if self.is_lost(part, rank):
                continue
            stem = f"part{number}_rank{rank}_size{self.store.ranks}"
            keys = np.array(list(rows), "int64").tobytes()
            for name, content in [
                (f"{stem}-keys", keys),
                (f"{stem}-values", b"".join(rows.values())),
            ]:
                yield from write(path.parent / index["tables"] / name, content)
                index["files"][name] = checksum(content)
        written.add(rank)

    def is_lost(self, part, rank):
        options = self.store.options
        lost = {
            "loses-nested-slots": rank
            and part[1]
            and options.get("handing") in ("compiled", "lists"),
            "loses-ranks-of-weights": rank and options["save_path"] == "weights-callback",
            "misreads-brackets": re.search(r"\[.+\]", part[0]),
        }
        return any(lost.get(bug) for bug in self.bugs)

    def save_chief(self, own_shards, path, index, written, save_path, keep, leaks_tables):
        folder, index_path = path.parent, Path(f"{path}.index")
        yield from own_shards
        # As in TFRA, only a job's first save waits.
        while len(written) < self.store.ranks and not (
            "does-not-wait" in self.bugs and self.begun > 1 and not keep
        ):
            yield WAITING
        replaced = [unsealed(index_path)] if index_path.exists() else []
        yield from write_sealed(
            folder / index["data"], [index["data"], self.store.dense, self.store.saves]
        )
        yield from write_sealed(index_path, index)
        if save_path in ("checkpoint", "manager", "hvd-saver"):
            names = unsealed(folder / "checkpoint") if (folder / "checkpoint").exists() else []
            names = [*(each for each in names if each != path.name), path.name]
            yield from write_sealed(folder / "checkpoint", names[-keep:] if keep else names)
            for name in names[:-keep] if keep else ():
                replaced.append(unsealed(folder / f"{name}.index"))
                yield f"unlink {name}.index"
                (folder / f"{name}.index").unlink()
        for old in replaced:
            yield f"unlink {old['data']}"
            (folder / old["data"]).unlink()
            is_pruned = old["name"] != path.name
            if not (leaks_tables if is_pruned else "shares-table-folders" in self.bugs):
                shutil.rmtree(folder / old["tables"], ignore_errors=True)
        if keep and "hyphen-stops-pruning" in self.bugs and not leaks_tables:
            delete_tables_without_index(folder)

    def latest(self, folder):
        try:
            name = unsealed(self.path(folder) / "checkpoint")[-1]
            (self.path(folder) / f"{name}.index").stat()
        except (OSError, ValueError):
            if "finds-no-latest" in self.bugs:
                return None
            raise
        return f"{folder}/{name}"

    def restore(self, checkpoint):
        store, path = self.store, self.path(checkpoint)
        index = unsealed(Path(f"{path}.index"))
        data, store.dense, store.saves = unsealed(path.parent / index["data"])
        if (index["name"], index["data"]) != (path.name, data):
            raise ValueError("a file is another checkpoint's")
        if self.has_manifest:
            names = list(index["files"])
        else:
            names = sorted(each.name for each in (path.parent / index["tables"]).glob("*"))
        files = {name: (path.parent / index["tables"] / name).read_bytes() for name in names}
        if self.has_manifest and {k: checksum(v) for k, v in files.items()} != index["files"]:
            raise ValueError("a table's file is corrupt")
        for number, part in enumerate(store.parts):
            if "keeps-live-rows" not in self.bugs:
                for shard in store.shards:
                    shard[part].clear()
            own = (
                re.fullmatch(rf"(part{number}_rank(\d+)_size(\d+))-(keys|values)", x) for x in files
            )
            # A file with the name of a rank that the job did not have is none of its own.
            for stem in dict.fromkeys(x[1] for x in own if x and int(x[2]) < int(x[3])):
                self.load(part, files.get(f"{stem}-keys"), files.get(f"{stem}-values"))

    def load(self, part, keys, values):
        if (
            keys is None
            or values is None
            or len(keys) * self.store.width(part[0]) != 8 * len(values)
        ):
            raise ValueError("the number of keys files is not equal to the value vectors")
        keys = np.frombuffer(keys, "int64").tolist()
        for key, row in zip(keys, split_rows(values, len(keys)), strict=True):
            self.store.shard_of(part, key)[key] = row
