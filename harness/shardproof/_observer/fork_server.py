"""Imports the libraries that one process of the job has used, and forks a new one for each stub.

Imports are nearly all of a short run. The server never runs the job's own code, so no fork inherits
any state of it. A fork takes over the stub's arguments, variables, folder and open files, and runs
the script from its first line. Forks share their string hash seed, and have imported their
libraries earlier than the script would. So the driver confirms each finding with a plain launch.
"""

from __future__ import annotations

import atexit
import ctypes
import fcntl
import gc
import glob
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
import types
from contextlib import suppress
from typing import Any, NoReturn

from shardproof._observer.observer import OBSERVER
from shardproof._observer.startup import prepare_faults
from shardproof._observer.variables import CHANNEL_VARIABLE

_MOST_FILES = 250
_SET_CHILD_SUBREAPER = 36
_SURVIVES_A_FORK = "jemalloc_bg_thd"  # PyArrow's allocator starts this thread, and can do without.


class _Libraries:
    def __init__(self, notes: str) -> None:
        self.variables: dict[str, str] = {}  # Those that their imports have set.
        self.is_safe = True
        self._notes = notes
        self._read: set[str] = set()

    def import_new(self) -> None:
        """A later run may have imported more, such as what loads a checkpoint."""
        for path in sorted(set(glob.glob(f"{glob.escape(self._notes)}-*.notes")) - self._read):
            self._read.add(path)
            with open(path, "rb") as file:
                notes = marshal.load(file)
            sys.path[:] = notes["path"]
            self._import(notes["modules"])
            self.is_safe = not _lasting_threads()
            gc.freeze()  # A collection would copy every page in each fork.

    def _import(self, names: list[str]) -> None:
        usual_putenv = os.putenv

        def putenv(name: Any, value: Any) -> None:
            self.variables[os.fsdecode(name)] = os.fsdecode(value)
            usual_putenv(name, value)

        os.putenv = putenv
        for name in (each for each in names if each not in sys.modules):
            with suppress(Exception, SystemExit):  # Then the fork imports it, as the job would.
                importlib.import_module(name)
        os.putenv = usual_putenv
        self.variables = {k: v for k, v in self.variables.items() if os.environ.get(k) == v}


def serve(address: str, notes: str) -> None:
    """It returns only in a fork, when that has run the script."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    libraries, stubs = _Libraries(notes), dict[int, socket.socket]()

    libraries.import_new()
    wakeup, signals = socket.socketpair()
    while True:
        stub = _next_stub(listener, wakeup, signals)
        for fork in list(stubs):
            if (end := os.waitpid(fork, os.WNOHANG))[0]:
                _tell(stubs[fork], os.waitstatus_to_exitcode(end[1]))
                stubs.pop(fork).close()
        if not stub:
            continue
        libraries.import_new()
        if not libraries.is_safe:
            sys.exit("the imports started a thread, which a fork would lose")
        sys.stdout.flush()
        if not (fork := os.fork()):
            signal.set_wakeup_fd(-1)
            for each in listener, wakeup, signals, *stubs.values():
                each.close()
            try:
                return _run_script(_take_over(stub, libraries.variables))
            except Exception:
                _fail_quickly()
        stubs[fork] = stub
        _tell(stub, fork)


def _next_stub(
    listener: socket.socket, wakeup: socket.socket, signals: socket.socket
) -> socket.socket | None:
    """Returns None if a fork has ended instead."""
    wakeup.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup.fileno())
    if signals in select.select([listener, signals], [], [])[0]:
        signals.recv(1 << 12)
        return None
    return listener.accept()[0]


def _tell(stub: socket.socket, number: int) -> None:
    with suppress(OSError):  # Its run has ended.
        stub.sendall(b"%16d" % number)


def _lasting_threads() -> list[str]:
    """OpenBLAS ends its threads at a fork, and starts them again when it needs them."""
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    names = []
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm") as file:
            names.append(file.read().strip())
    return [each for each in names if each != _SURVIVES_A_FORK]


def _take_over(stub: socket.socket, set_by_imports: dict[str, str]) -> list[str]:
    """Makes this process what the stub was, and returns its arguments."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    library = ctypes.CDLL(None)
    library.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # So the driver finds all that it starts.
    with stub, stub.makefile("rb") as request:
        received = socket.recv_fds(stub, 1, _MOST_FILES)[1]
        arguments, variables, folder, sys.path[:], files = marshal.loads(request.read())
    copies = [fcntl.fcntl(each, fcntl.F_DUPFD, max(files) + 1) for each in received]
    for each in received:
        os.close(each)
    for copy, number in zip(copies, files):
        os.dup2(copy, number)
        os.close(copy)
    os.chdir(folder)
    os.environ.clear()
    os.environb.update(variables)
    os.environ.update(set_by_imports)
    library.shardproof_find_driver()
    OBSERVER.is_on = CHANNEL_VARIABLE in os.environ
    # Python reseeds its own generator after a fork. These do not.
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    return list(arguments)


def _fail_quickly() -> NoReturn:
    """Ends as Python does on an error, but takes no module apart, which is most of a short run."""
    sys.excepthook(*sys.exc_info())
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(1)


def _run_script(arguments: list[str]) -> None:
    if arguments[0] == "-u" or os.environ.get("PYTHONUNBUFFERED"):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    first, *others = arguments[arguments[0] == "-u" :]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["__mp_main__"] = main  # multiprocessing has this other name for it.
    prepare_faults()
    if first == "-m":
        sys.argv[:] = [first, *others[1:]]
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(others[0])  # type: ignore[attr-defined]
        return
    sys.argv[:], main.__file__ = [first, *others], os.path.abspath(first)
    sys.path.insert(0, os.path.dirname(os.path.realpath(first)))
    with open(first, "rb") as file:
        code = compile(file.read(), main.__file__, "exec", dont_inherit=True)
    exec(code, main.__dict__)
