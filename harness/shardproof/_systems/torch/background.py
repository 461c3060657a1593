"""The ways in which `async_save` can copy a state dict and write it in the background."""

from __future__ import annotations

import os
import socket
from typing import Any, Callable

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import BlockingAsyncStager, DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType, AsyncSaveResponse

_LOOPBACK = "127.0.0.1"


class Background:
    """A job keeps one from save to save, since a stager reuses its copies of the tensors."""

    def __init__(self, how: str, group: Any) -> None:
        self._arguments = {"process_group": group, "async_stager": _make_stager(how)}
        if how == "process":
            self._arguments["async_checkpointer_type"] = AsyncCheckpointerType.PROCESS
            self._store = _store_for_processes()

    def save(self, state: dict[str, Any], meanwhile: Callable[[], None], **arguments: Any) -> None:
        saving = dcp.async_save(state, **self._arguments, **arguments)
        if isinstance(saving, AsyncSaveResponse):  # A step may come only once the copy is made.
            saving.staging_completion.result()
            saving = saving.upload_completion
        meanwhile()
        saving.result()


def _make_stager(how: str) -> Any:
    if how == "blocking-stager":
        return BlockingAsyncStager()
    if how not in ("default-stager", "shared-memory", "staging-thread"):
        return None
    options = StagingOptions(
        use_shared_memory=how == "shared-memory",
        use_async_staging=how == "staging-thread",
        use_pinned_memory=False,  # These two need a GPU.
        use_non_blocking_copy=False,
    )
    return DefaultStager(options)


def _store_for_processes() -> Any:
    """Left alone, the writing processes would start a store that listens on every address."""
    store, port = None, [0]
    if not dist.get_rank():
        listener = socket.create_server((_LOOPBACK, 0))
        port = [listener.getsockname()[1]]
        store = dist.TCPStore(
            _LOOPBACK, port[0], is_master=True, master_listen_fd=listener.detach()
        )
    dist.broadcast_object_list(port)
    os.environ.update(DCP_USE_PREFIX_STORE="1", MASTER_ADDR=_LOOPBACK, MASTER_PORT=str(port[0]))
    return store
