"""One rank: calls the adapter as the driver says, and reports what came of each call."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from types import ModuleType
from typing import Any

from shardproof._worker import bulk, wire
from shardproof._worker.adapter import Refusal
from shardproof._worker.contact import connect, is_remote
from shardproof._worker.lifeline import kill_on_close
from shardproof._worker.shape import checked

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def load_adapter(name: str) -> ModuleType:
    """Keeps the collector off what is imported.

    It would take a sixth of TensorFlow's import, and in a fork it would touch, and so copy, it all.
    """
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def serve(adapter_name: str, folder: str) -> None:
    lifeline = connect(folder, "lifeline").detach()  # Stays open until the process ends.
    # Two hosts may each have a process of the same number.
    name = os.urandom(8).hex() if is_remote(folder) else str(os.getpid())
    _log_to(os.path.join(folder, f"{name}.log"))
    kill_on_close(lifeline, os.getpid())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)  # The driver asks where a hung rank stands.
    with connect(folder, "driver") as driver:
        driver.sendall(f"{name}\n".encode())
        adapter = None
        for line in driver.makefile("rb"):
            method, arguments = wire.decode(line)
            result: Any
            try:
                if method == "join":
                    os.chdir(arguments["workdir"])
                    adapter = load_adapter(adapter_name).Adapter()
                    result = [int(adapter.rank), int(adapter.size)]
                elif method == "gate":
                    result = _gate_file_operations(connect(folder, arguments["name"]))
                elif method in ("fill", "digest"):
                    result = getattr(bulk, method)(adapter, **arguments)
                else:
                    result = checked(method, getattr(adapter, method)(**arguments))
                reply = wire.encode({"result": result})
            except SystemExit:
                raise
            except BaseException as error:  # PyTorch's CheckpointException is no Exception.
                reply = wire.encode({"error": _describe(error)})
            driver.sendall(reply)
            if method == "leave":
                return


def _gate_file_operations(gate: socket.socket) -> bool:
    """Turns on gate.c. Returns whether it is loaded."""
    turn_on = getattr(ctypes.CDLL(None), "shardproof_gate", None)
    if turn_on:
        turn_on(gate.detach(), os.getcwdb() + b"/")
    return turn_on is not None


def _log_to(path: str) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    os.close(log)


def _describe(error: BaseException) -> dict[str, Any]:
    raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
    return {
        "type": type(error).__name__,
        "message": str(error),
        "traceback": traceback.format_exc(),
        "ours": raised_in.startswith(_PACKAGE) and not isinstance(error, Refusal),
    }
