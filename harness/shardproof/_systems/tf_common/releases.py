"""TensorFlow's pinned releases, and what the driver knows of its checkpoints."""

from pathlib import Path

from shardproof._core.capabilities import Environment

_LOCKS = Path(__file__).parent / "locks"

TF_215 = Environment(
    name="tf-2.15",
    release="2.15.1",
    summary="TensorFlow 2.15.1 (CPU build)",
    python="3.11",
    lock=_LOCKS / "tf-2.15.lock",
)
TF_222 = Environment(
    name="tf-2.22",
    release="2.22.0",
    summary="TensorFlow 2.22.0 (CPU build), tf-keras 2.22.0",
    python="3.11",
    lock=_LOCKS / "tf-2.22.lock",
)

VARIABLES: dict[str, str | None] = {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "CUDA_VISIBLE_DEVICES": "-1",
    # These make float sums repeatable.
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}
# gRPC would send even loopback traffic through a proxy.
NO_PROXY: dict[str, str | None] = dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"))
# A step waits for remote calls, which need threads of their own.
CLUSTER_VARIABLES = VARIABLES | NO_PROXY | {"TF_NUM_INTEROP_THREADS": "8"}

OPTIMIZERS = {"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "ftrl": 2}
COUNTERS = {"steps": 2**63 - 1, "saves": 2**63 - 1}
FILE_KINDS = {"index": r"\.index$", "data": r"\.data-\d+-of-\d+$", "state": r"(^|/)checkpoint$"}
SCOPE_NAME = r"[A-Za-z0-9.][A-Za-z0-9_./>-]*"
