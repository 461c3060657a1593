"""The part of a long script that runs in each rank. shardproof never imports it."""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import os
import sys
import traceback
from multiprocessing.connection import Client


def serve(adapter_module: str, holds_system: bool) -> None:
    """A user's adapter may hold the system's own code, and so raise the system's errors."""
    adapter = importlib.import_module(adapter_module).Adapter()
    driver = Client(sys.argv[1])
    driver.send((adapter.rank, os.getpid()))
    faulthandler.enable()
    while True:
        method, arguments = driver.recv()
        if method == "gate":
            gate = Client(arguments)
            ctypes.CDLL(None).shardproof_gate(gate.fileno(), os.getcwdb() + b"/")
            continue
        try:
            driver.send((None, getattr(adapter, method)(**arguments)))
        except BaseException as error:
            raiser = traceback.extract_tb(error.__traceback__)[-1].filename
            here = raiser.startswith(os.path.dirname(__file__))
            ours = here and not holds_system and type(error).__name__ != "Refusal"
            driver.send(("script" if ours else "system", traceback.format_exc()))
