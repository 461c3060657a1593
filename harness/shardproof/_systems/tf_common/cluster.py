"""A TensorFlow cluster on loopback. Rank r is parameter server r; rank 0 also runs the job."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from shardproof._rank.adapter import Shard
from shardproof._rank.peers import Peers
from shardproof._systems.tf_common.training import session_config


class ServerCluster:
    def __init__(self, peers: Peers, trainer: str) -> None:
        """`trainer` is the kind of task that computes the steps."""
        tasks = [("ps", peers.rank), *([(trainer, 0)] if peers.rank == 0 else [])]
        self._reserved = [_reserve_port() for _ in tasks]
        ports = peers.gather([each.getsockname()[1] for each in self._reserved])
        addresses = {"ps": [each[0] for each in ports], trainer: ports[0][1:]}
        self.spec = tf.train.ClusterSpec(
            {kind: [f"127.0.0.1:{port}" for port in each] for kind, each in addresses.items()}
        )
        self.servers = [
            tf.distribute.Server(self.spec, kind, index, "grpc", session_config())
            for kind, index in tasks
        ]
        peers.wait()


def _reserve_port() -> socket.socket:
    """While this is bound the kernel gives the port to no one else, yet gRPC can listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class ChiefAdapter:
    """Rank 0 makes every call, and the others serve it until it is done."""

    job: Any = None

    def __init__(self) -> None:
        self.peers = Peers()
        self.rank, self.size = self.peers.rank, self.peers.size

    def train(self, batch: dict[str, list[Any]]) -> None:
        self._on_chief("train", batch=self.peers.merge(batch))

    def export(self) -> list[Shard]:
        return list(self.job.export()) if self.job else []

    def leave(self) -> None:
        self.peers.wait()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda **arguments: self._on_chief(method, **arguments)

    def _on_chief(self, method: str, **arguments: Any) -> Any:
        return self.peers.gather(getattr(self.job, method)(**arguments) if self.job else None)[0]
