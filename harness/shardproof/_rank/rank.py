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

from shardproof._rank import bulk, wire
from shardproof._rank.adapter import Refusal
from shardproof._rank.contact import connect, is_remote
from shardproof._rank.lifeline import kill_on_close
from shardproof._rank.shape import checked
from shardproof._rank.tracing import tracer

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
# An adapter may hold the system's own code, so the type of an error that it raises must tell.
_MISTAKES = (NameError, AttributeError, TypeError, ImportError, NotImplementedError)
_ERRORS_ABOUT_DATA = (Refusal, OSError, ValueError, LookupError, EOFError)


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
                else:
                    with tracer().during(method, arguments):
                        result = call_adapter(adapter, method, arguments)
                arcs = {"arcs": tracer().arcs()} if method == "leave" else {}
                reply = wire.encode({"result": result, **arcs})
            except SystemExit:
                raise
            except BaseException as error:  # PyTorch's CheckpointException is no Exception.
                described = describe_error(error, adapter)
                reply = wire.encode({"error": described, "arcs": tracer().arcs()})
            driver.sendall(reply)
            if method == "leave":
                return


def call_adapter(adapter: object, method: str, arguments: dict[str, Any]) -> Any:
    if method in ("fill", "export_to_files"):
        return getattr(bulk, method)(adapter, **arguments)
    return checked(method, getattr(adapter, method)(**arguments))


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


def describe_error(error: BaseException, adapter: object) -> dict[str, Any]:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_shardproof = frame.f_code.co_filename.startswith(_PACKAGE)
    in_adapter = any(x.__module__ == frame.f_globals.get("__name__") for x in type(adapter).__mro__)
    return {
        "type": type(error).__name__,
        "message": str(error),
        "traceback": traceback.format_exc(),
        "ours": (in_shardproof and not isinstance(error, Refusal))
        or (in_adapter and isinstance(error, _MISTAKES)),
        "could_be_a_refusal": not in_adapter or isinstance(error, _ERRORS_ABOUT_DATA),
    }
