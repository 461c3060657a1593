"""mpirun starts this in place of a rank: `stub.py SERVER_SOCKET FOLDER`.

It hands its MPI identity, which is its environment, to a fork of the server, and ends when that
fork does. It imports as little as it can, because every job waits for it.
"""

import _socket
import os
import sys

if __name__ == "__main__":
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(sys.argv[1])
    settings = [name + b"=" + value for name, value in os.environb.items()]
    server.sendall(b"\0".join([os.fsencode(sys.argv[2]), *settings]))
    server.shutdown(_socket.SHUT_WR)
    os._exit(0 if server.recv(1) else 1)
