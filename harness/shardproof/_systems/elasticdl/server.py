"""One parameter server, put together as ElasticDL's own does it, but without Kubernetes."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from elasticdl.proto import elasticdl_pb2_grpc
from elasticdl.python.common.constants import GRPC
from elasticdl.python.ps.servicer import PserverServicer

_THREADS = 4


class Schedule:
    """The servicer takes its CheckpointSaver as it starts, before a case says when to save."""

    saver: Any = None

    def __bool__(self) -> bool:
        return self.saver is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.saver, name)


class ParameterServer:
    def __init__(self, parameters: Any, optimizer: Any, options: Any, rank: int, size: int) -> None:
        self.schedule = Schedule()
        is_async = options["updates"] != "sync"
        servicer = PserverServicer(
            parameters,
            1 if is_async else options["pushes"],
            optimizer,
            lr_staleness_modulation=options["updates"] == "modulated",
            use_async=is_async,
            checkpoint_saver=self.schedule,
            ps_id=rank,
            num_ps_pods=size,
        )
        limits = [
            ("grpc.max_send_message_length", GRPC.MAX_SEND_MESSAGE_LENGTH),
            ("grpc.max_receive_message_length", GRPC.MAX_RECEIVE_MESSAGE_LENGTH),
            ("grpc.so_reuseport", 0),  # Two servers could otherwise be given one port.
        ]
        self._server = grpc.server(ThreadPoolExecutor(_THREADS), options=limits)
        elasticdl_pb2_grpc.add_PserverServicer_to_server(servicer, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
