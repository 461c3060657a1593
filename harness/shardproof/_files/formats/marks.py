"""Recognises formats by their first bytes or by the names of their files, without their readers."""

import re

from shardproof._files.stores import StorePath

ZIP = b"PK\x03\x04"
NPY = b"\x93NUMPY"
TABLE_MARK = (0xDB4775248B80FB57).to_bytes(8, "little")  # It ends a table of LevelDB.
# Before PyTorch 1.6 a file was no archive, and started with a pickle of this number.
OLD_TORCH = 0x1950A86A20F9469CFC6C
DCP_FILE = re.compile(r"(__\d+)?\.metadata|__\d+_\d+\.distcp")
DCP_SHARD = re.compile(r"shard-\d+-model-(\d+)-of-(\d{1,5})\.safetensors")
DEEPSPEED_FILE = re.compile(
    r"(?:(?:bf16_)?zero_pp_rank_(\d{1,6})_)?mp_rank_(\d{1,6})_?(model|optim)_states\.pt"
)
SNAPSHOT_MANIFEST = ".snapshot_metadata"
_HDF5 = b"\x89HDF\r\n\x1a\n"
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


def is_hdf5(path: StorePath) -> bool:
    return path.head(len(_HDF5)) == _HDF5


def is_npy(path: StorePath) -> bool:
    return path.head(len(NPY)) == NPY


def is_torch_file(path: StorePath) -> bool:
    head = path.head(512)
    return (head.startswith(ZIP) and b"/data.pkl" in head) or is_old_torch(head)


def is_old_torch(head: bytes) -> bool:
    return OLD_TORCH.to_bytes(10, "little") in head[:32]


def starts_like_safetensors(path: StorePath) -> bool:
    return path.head(10)[4:] == b'\0\0\0\0{"'


def starts_like_flax(path: StorePath) -> bool:
    """`flax.training.checkpoints` gives its files no ending. This is a small map's first key."""
    return bool(re.match(rb"[\x81-\x8f][\xa1-\xbf]\w", path.head(3)))


def starts_like_a_pickle(path: StorePath) -> bool:
    return bool(re.match(rb"\x80([\x04\x05]\x95|[\x02\x03][c}\]])", path.head(3)))


def compressor_of(path: StorePath) -> str:
    """Returns the name of Python's module for it, if it has one."""
    head = path.head(8)
    return next((name for mark, name in _COMPRESSORS.items() if head.startswith(mark)), "")


def is_leveldb_table(path: StorePath) -> bool:
    """TensorFlow's index is one, and so was a whole checkpoint in its first format."""
    start = max(0, path.status().size - len(TABLE_MARK))
    return path.store.read(path.key, start, len(TABLE_MARK)) == TABLE_MARK


def is_a_prefix(path: StorePath) -> bool:
    """Tells whether it is the prefix of a checkpoint of TensorFlow, or its index."""
    if path.is_file() and (path.suffix == ".index" or not path.is_local):
        return (
            path.suffix == ".index"
        )  # Who may read one object need not be allowed to ask for more.
    return path.extended(".index").is_file()


def is_dcp(folder: StorePath) -> bool:
    return any(DCP_FILE.fullmatch(each.name) and each.is_file() for each in folder.iterdir())


def holds_shards_of_ranks(folder: StorePath) -> bool:
    return any(DCP_SHARD.fullmatch(each.name) for each in folder.iterdir())


def is_deepspeed(folder: StorePath) -> bool:
    return any(DEEPSPEED_FILE.fullmatch(each.name) for each in folder.iterdir())


def is_orbax(folder: StorePath) -> bool:
    marks = "_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt", "array_metadatas"
    return any((folder / name).exists() for name in marks)


def is_torchsnapshot(folder: StorePath) -> bool:
    """The manifest is written last, so a killed save leaves only the batched tensors."""
    batches = (folder / "batched").glob("????????-????-????-????-????????????")
    return (folder / SNAPSHOT_MANIFEST).is_file() or any(batches)


def is_keras_folder(folder: StorePath) -> bool:
    is_keras = b"keras_version" in (folder / "metadata.json").head(4096)
    return is_keras and not any(folder.glob("*.weights.json"))
