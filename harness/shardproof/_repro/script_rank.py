"""The part of a standalone script that runs in each rank. shardproof never runs it."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import sys
import traceback
from multiprocessing.connection import Client
from typing import Any


def serve(adapter: Any, holds_system: bool) -> None:
    """A user's adapter may hold the system's own code, and so raise the system's errors."""
    driver = Client(sys.argv[2])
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
            here = traceback.extract_tb(error.__traceback__)[-1].filename == __file__
            ours = here and not holds_system and type(error).__name__ != "Refusal"
            driver.send(("script" if ours else "system", traceback.format_exc()))
