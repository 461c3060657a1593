"""Names the formats of weights that shardproof knows, and can only compare as bytes."""

from shardproof._files.formats.marks import is_leveldb_table
from shardproof._files.stores import StorePath

# By the offset and the bytes of a mark.
_MARKS = {
    (0, b"GGUF"): "GGUF",
    (0, b"lmgg"): "GGML",
    (0, b"tjgg"): "GGML",
    (4, b"TFL3"): "TensorFlow Lite's format",
    (4, b"ET12"): "ExecuTorch's format",
    (0, b"PAR1"): "Parquet",
    (0, b"ARROW1"): "Arrow's format",
    (257, b"ustar"): "a tar archive",
    (0, b"\x28\xb5\x2f\xfd"): "a file compressed with Zstandard",
    (0, b"\x04\x22\x4d\x18"): "a file compressed with LZ4",
}
_ENDINGS = {
    ".caffemodel": "Caffe's format",
    ".engine": "TensorRT's format",
    ".eqx": "Equinox's format",
    ".gguf": "GGUF",
    ".mlmodel": "Core ML's format",
    ".nemo": "NeMo's format",
    ".onnx": "ONNX",
    ".onnx_data": "ONNX",
    ".ot": "tch-rs's format",
    ".params": "MXNet's format",
    ".pb": "a protocol buffer",
    ".pdopt": "PaddlePaddle's format",
    ".pdparams": "PaddlePaddle's format",
    ".pt2": "torch.export's format",
    ".tensors": "Tensorizer's format",
    ".tflite": "TensorFlow Lite's format",
    ".ubj": "XGBoost's format",
}
_ZLIB = (b"x\x01", b"x\x5e", b"x\x9c", b"x\xda")


def unsupported_format(path: StorePath) -> str | None:
    head, ending = path.head(512), path.suffix.lower()
    if path.suffix == ".safetensors":  # Any bytes may stand where a mark would.
        return None
    if marked := [name for (at, mark), name in _MARKS.items() if head[at:].startswith(mark)]:
        return marked[0]
    if ending in (".pkl", ".pickle", ".joblib", ".z") and head.startswith(_ZLIB):
        return "joblib's format"
    if ending == ".ckpt" and head.startswith((b"\n", b"\0")) and head[8:10] != b'{"':
        if is_leveldb_table(path):
            return "TensorFlow's first format of checkpoints"
        if head.startswith(b"\n"):
            return "MindSpore's format"
    return _ENDINGS.get(ending)
