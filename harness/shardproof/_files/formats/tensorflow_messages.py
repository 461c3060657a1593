"""The protocol buffers in TensorFlow's checkpoints, with the fields that shardproof reads."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

# For each message, its fields by number. A type in brackets is repeated.
_SCHEMA = {
    "BundleHeader": {1: "int32 shards", 2: "int32 endianness"},
    "BundleEntry": {
        1: "int32 dtype",
        2: "Shape shape",
        3: "int32 shard",
        4: "int64 offset",
        5: "int64 size",
        6: "fixed32 crc32c",
        7: "[Slice] slices",
    },
    "Shape": {2: "[Dimension] dimensions"},
    "Dimension": {1: "int64 size"},
    "Slice": {1: "[Extent] extents"},
    "Extent": {1: "int64 start", 2: "int64 length"},
    "CheckpointState": {
        1: "string model_checkpoint_path",
        2: "[string] all_model_checkpoint_paths",
        3: "[double] all_model_checkpoint_timestamps",
        4: "double last_preserved_timestamp",
    },
    "ObjectGraph": {1: "[Node] nodes"},
    "Node": {1: "[Child] children", 2: "[Attribute] attributes", 3: "[Slot] slots"},
    "Child": {1: "int32 node", 2: "string name"},
    "Attribute": {1: "string name", 3: "string key"},
    "Slot": {1: "int32 variable", 2: "string name", 3: "int32 node"},
    "SavedModel": {2: "[MetaGraph] meta_graphs"},
    "MetaGraph": {2: "Graph graph", 3: "bytes saver"},
    "Graph": {1: "[Operation] operations"},
    "Operation": {2: "string kind"},
}


def _message_classes() -> dict[str, Any]:
    field_proto: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="shardproof.proto", package="shardproof")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            kind, name = declaration.split()
            label = field_proto.LABEL_REPEATED if "[" in kind else field_proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if (kind := kind.strip("[]")) in _SCHEMA:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".shardproof.{kind}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file])
    return {name: classes[f"shardproof.{name}"] for name in _SCHEMA}


MESSAGES = _message_classes()


def decode(name: str, content: bytes) -> Any:
    try:
        return MESSAGES[name].FromString(content)
    except DecodeError:
        raise ValueError(f"a {name} in it is not a protocol buffer") from None
