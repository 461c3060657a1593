"""The toy with checkpoints that are atomic and checksummed. It is correct, but for TOY_FAULT.

Each rank writes a shard under a name that was never used. The chief then replaces the folder's
catalogue, which lists every checkpoint's shards with their checksums, and deletes what it drops.
"""

import hashlib
import json
import os
from pathlib import Path

import toy_adapter
from toy_adapter import FAULTS, versions  # noqa: F401


def checksum(text):
    return "" if "no-checksum" in FAULTS else hashlib.sha256(text.encode()).hexdigest()


def verified(text, expected):
    if checksum(text) != expected:
        if "segfaults-on-damage" in FAULTS:
            toy_adapter.ctypes.string_at(0)
        if "cannot-handle-damage" in FAULTS:
            raise RuntimeError("the adapter did not expect this")
        raise ValueError("the checksum does not match")
    return json.loads(text)


def read_catalogue(folder):
    """The shards of each checkpoint, oldest first."""
    if not (folder / "catalogue").exists():
        return {}
    expected, _, text = (folder / "catalogue").read_text().partition("\n")
    return verified(text, expected)


def write_catalogue(folder, catalogue):
    text = json.dumps(catalogue)
    draft = folder / ("catalogue" if "no-rename" in FAULTS else "draft")
    draft.write_text(f"{checksum(text)}\n{text}")
    os.rename(draft, folder / "catalogue")


class Adapter(toy_adapter.Adapter):
    has_rolled_back = False

    def own_rows(self):
        rows = super().own_rows()
        is_wiped = self.has_rolled_back and "saves-zeros-after-rollback" in FAULTS
        return [[*row[:3], "0" * len(row[3])] for row in rows] if is_wiped else rows

    def next_checkpoint(self, prefix, save_path, keep):
        if "one-name" in FAULTS:
            return f"{Path(prefix).parent}/checkpoint"
        return f"{prefix}-{self.dense['counter']}" if save_path == "numbered" else prefix

    def save(self, prefix, save_path, keep):
        checkpoint = self.next_checkpoint(prefix, save_path, keep)
        folder, name = Path(checkpoint).parent, Path(checkpoint).name
        folder.mkdir(parents=True, exist_ok=True)
        if "keeps-a-log" in FAULTS:
            (folder / "log").write_text(name)
        keep = keep if save_path == "numbered" else None
        if self.rank == 0 and keep == 1 and "prunes-first" in FAULTS:
            write_catalogue(folder, {})
        if self.rank == 0 and "forgets-first" in FAULTS:
            (folder / "catalogue").unlink(missing_ok=True)
        text = json.dumps([self.own_rows(), self.dense, self.unlisted])
        unused = name if "in-place" in FAULTS else f"{self.salt}.{self.exchanges}"
        if "random-names" in FAULTS:
            unused = os.urandom(16).hex()
        shard = folder / f"{unused}.{self.rank}.shard"
        entry = [str(shard.absolute()) if "fixed-paths" in FAULTS else shard.name, checksum(text)]
        if "does-not-wait" in FAULTS:
            shards = self.gather(entry)
            shard.write_text(text)
        else:
            shard.write_text(text)
            shards = self.gather(entry)
        if self.rank == 0:
            self.publish(folder, name, shards, keep)
        return checkpoint

    def publish(self, folder, name, shards, keep):
        before = read_catalogue(folder)
        others = [(each, files) for each, files in before.items() if each != name]
        after = dict([*others, (name, shards)][-keep if keep else 0 :])
        try:
            write_catalogue(folder, after)
        except OSError:
            if "dies-of-errors" in FAULTS:
                toy_adapter.ctypes.string_at(0)
            if "hides-errors" in FAULTS:
                return
            raise
        for each, files in before.items():
            if after.get(each) != files and "leaks" not in FAULTS:
                for path in (folder / file for file, _ in files):
                    content = path.read_bytes() if "puts-back" in FAULTS else None
                    path.unlink(missing_ok=True)
                    if content:
                        path.write_bytes(content)

    def read_index(self, checkpoint, save_path):
        return json.loads(os.environ["TOY_INDEX"])

    def latest(self, folder):
        names = list(read_catalogue(Path(folder)))
        if not names and any(Path(folder).glob("*.shard")) and "finds-nothing" not in FAULTS:
            raise FileNotFoundError("there are shards, but no catalogue lists them")
        return f"{folder}/{names[0 if 'oldest-is-latest' in FAULTS else -1]}" if names else None

    def restore(self, checkpoint, save_path):
        self.misbehave()
        folder = Path(checkpoint).parent
        shards = read_catalogue(folder)[Path(checkpoint).name]
        if "truncates-silently" in FAULTS:
            shards = [each for each in shards if (folder / each[0]).stat().st_size]
        contents = [verified((folder / file).read_text(), expected) for file, expected in shards]
        self.has_rolled_back = any(self.rows.values())
        if "merges" not in FAULTS:
            self.rows = {part: {} for part in self.rows}
        if "wipes-merged" in FAULTS:
            self.rows = {part: {k: 0 * v for k, v in x.items()} for part, x in self.rows.items()}
        for content in contents:
            self.load_shard(*content)
