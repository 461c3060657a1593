"""The JSON files that describe an Orbax tree, with the fields that a restore requires."""

import base64
from typing import Any, Literal

from pydantic import BaseModel, Json, TypeAdapter

from shardproof._files.files import parsing, read_json
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged

TREE = "_METADATA"


class Key(BaseModel):
    key: str | int
    key_type: Literal[1, 2]


class LeafMetadata(BaseModel):
    value_type: str
    skip_deserialize: bool


class TreeLeaf(BaseModel):
    key_metadata: list[Key]
    value_metadata: LeafMetadata

    @property
    def name(self) -> str:
        return ".".join(str(each.key) for each in self.key_metadata)


class TreeMetadata(BaseModel):
    tree_metadata: dict[str, TreeLeaf]
    custom_metadata: Any = None
    use_ocdbt: bool | None = None
    use_zarr3: bool = False
    store_array_data_equal_to_fill_value: bool = False


class _NamedSharding(BaseModel):
    sharding_type: Literal["NamedSharding"]
    shape: list[int]
    axis_names: list[str]
    partition_spec: list[Any]


class _OtherSharding(BaseModel):
    sharding_type: Literal["SingleDeviceSharding", "PositionalSharding", "GSPMDSharding"]


class _Array(BaseModel):
    param_name: str
    write_shape: list[int]
    chunk_shape: list[int]


_SHARDINGS: TypeAdapter[Any] = TypeAdapter(dict[str, Json[_NamedSharding | _OtherSharding]])


def read_tree_metadata(folder: StorePath) -> TreeMetadata:
    return TreeMetadata.model_validate(read_json(folder / TREE))


def check_shardings(folder: StorePath, tree: TreeMetadata) -> None:
    """A restore needs them for JAX's arrays, unless it is given its own."""
    for path in (folder / "array_metadatas").glob("process_*"):
        with parsing(path):
            for each in read_json(path)["array_metadatas"]:
                _Array.model_validate(each["array_metadata"])
    leaves = tree.tree_metadata.values()
    if names := [leaf.name for leaf in leaves if leaf.value_metadata.value_type == "jax.Array"]:
        with parsing(folder / "_sharding"):
            shardings = _SHARDINGS.validate_python(read_json(folder / "_sharding"))
        for name in names:
            if not {name, base64.urlsafe_b64encode(name.encode()).decode()} & shardings.keys():
                raise Damaged(f"_sharding lacks the sharding of {name!r}")
