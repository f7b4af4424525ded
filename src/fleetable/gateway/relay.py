"""Runs inside a sandbox, with the standard library alone: `relay.py SOCKET COMMAND…`.

An agent's command line takes a URL, and the sandbox has no network. So this joins the sandbox's own loopback to
the gateway's socket, and runs the command with that address in FLEETABLE_URL.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time

OVERTIME = "overtime"


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _join(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as gateway:
        gateway.connect(path)
        threading.Thread(target=_copy, args=(client, gateway), daemon=True).start()
        _copy(gateway, client)


def _accept(listener: socket.socket, path: str) -> None:
    while True:
        threading.Thread(target=_join, args=(listener.accept()[0], path), daemon=True).start()


def _end_when_told(signal_path: str) -> None:
    """The host keeps the agent's clock, and makes this path when the time is up."""
    while not os.path.exists(signal_path):
        time.sleep(0.1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    server = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=_accept, args=(server, sys.argv[1]), daemon=True).start()
    overtime = os.path.join(os.path.dirname(sys.argv[1]), OVERTIME)
    threading.Thread(target=_end_when_told, args=(overtime,), daemon=True).start()
    os.environ["FLEETABLE_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
    sys.exit(subprocess.call(sys.argv[2:]))
