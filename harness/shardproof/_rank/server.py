"""The fork server imports the system once, and then forks a fresh rank for each stub.

Importing TensorFlow takes far longer than a case, and every job needs ranks that have never held
its data. So this process does the import, and never runs a case. No fork can then inherit a table,
a context or an MPI session.

A rank has to be started by the real `mpirun`, which tells it who it is through environment
variables. So `mpirun` starts `stub.py` in its place, which takes a few milliseconds. The stub sends
its variables here. A fork takes them over, and joins MPI as that rank. The stub waits until the
fork ends, so that `mpirun` sees a job that begins and ends as usual.

A fork is not quite a fresh process. It loses any threads that the import started, so the server
reports their number, and the driver launches such a system plainly. Forks also share their string
hash seed and their memory addresses, which can hide a bug or change its symptom. That is why each
new finding is confirmed with plainly launched ranks.
"""

from __future__ import annotations

import os
import platform
import signal
import socket
import sys
import tempfile
import traceback

from shardproof._rank import rank, wire
from shardproof._rank.shape import parameters_of
from shardproof._rank.tracing import tracer


def serve(adapter_name: str, folder: str) -> None:
    adapter = rank.load_adapter(adapter_name)
    for name in ("Adapter", "versions"):
        if not callable(getattr(adapter, name, None)):
            raise SystemExit(f"the adapter's module {adapter_name} lacks {name}()")
    # One that hands calls on to another object cannot be checked before they are made.
    methods = None if hasattr(adapter.Adapter, "__getattr__") else parameters_of(adapter.Adapter)
    versions = {"python": platform.python_version(), **adapter.versions()}
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.path.join(folder, "server"))
    listener.listen(socket.SOMAXCONN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    threads = len(os.listdir("/proc/self/task"))
    description = {
        "versions": versions,
        "shims": getattr(adapter, "SHIMS", []),
        "threads": threads,
        "methods": methods,
        "packages": _loaded_packages(),
        "traced": tracer().files,
        "why_not_traced": tracer().problem,
    }
    with open(os.path.join(folder, "starting"), "wb") as file:
        file.write(wire.encode(description))
    os.rename(file.name, os.path.join(folder, "ready"))
    sys.stdout.flush()
    while True:
        stub, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            try:
                _become_rank(adapter_name, stub)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        stub.close()


def _loaded_packages() -> dict[str, str]:
    """Says from which folder or file each package that has been imported came."""
    specs = (getattr(x, "__spec__", None) for k, x in list(sys.modules.items()) if "." not in k)
    return {
        spec.name: str(next(iter(spec.submodule_search_locations or [spec.origin])))
        for spec in specs
        if spec and (spec.has_location or spec.submodule_search_locations)
    }


def _become_rank(adapter_name: str, stub: socket.socket) -> None:
    import numpy

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    folder, *settings = stub.makefile("rb").read().split(b"\0")
    for setting in settings:
        name, _, value = setting.partition(b"=")
        os.environb[name] = value
    tempfile.tempdir = None  # The job has its own.
    numpy.random.seed()  # Python reseeds its own generator after a fork; NumPy does not.
    rank.serve(adapter_name, os.fsdecode(folder))
    stub.sendall(b"0")
