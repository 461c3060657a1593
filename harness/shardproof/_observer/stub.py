"""Hands a Python process that is just starting over to a fork server, which has done its imports.

This process stays, as the one that the launcher knows. It passes signals on to the fork, and ends
as the fork does. It imports as little as it can, because each crash state waits for it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
from array import array

from shardproof._observer.imports import python_arguments, server_name
from shardproof._observer.variables import FORKS_VARIABLE, SERVERS_VARIABLE

_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def hand_over() -> None:
    """Returns only if no server can take the process, which then starts as usual."""
    if not (arguments := python_arguments()):
        return
    files = [int(each) for each in os.listdir("/proc/self/fd")]
    files = [each for each in files if os.path.exists(f"/proc/self/fd/{each}")]
    request = marshal.dumps((arguments, dict(os.environb), os.getcwd(), sys.path, files))
    server = _socket.socket(_socket.AF_UNIX)
    try:
        server.connect(os.path.join(os.environ[SERVERS_VARIABLE], server_name()))
        server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array("i", files))])
        server.sendall(request)
        server.shutdown(_socket.SHUT_WR)
        fork = _number_from(server)
    except (OSError, ValueError):
        server.close()
        return
    # The fork is no descendant of the command, so the driver must end it by its id.
    open(os.path.join(os.environ[FORKS_VARIABLE], str(fork)), "x").close()
    for name in _PASSED_ON:
        _signal.signal(getattr(_signal, name), lambda number, _: os.kill(fork, number))
    try:
        status = _number_from(server)
    except (OSError, ValueError):
        status = -_signal.SIGKILL
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _number_from(server: _socket.socket) -> int:
    return int(server.recv(16, _socket.MSG_WAITALL))
