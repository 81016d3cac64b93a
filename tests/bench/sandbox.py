"""What a sandbox adds to an agent's start and to its memory, and how fast its proxy is."""

import shlex
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from support.sandboxes import shell, yard

MEGABYTES = 2000
DOWNLOAD = """
import os, socket, sys, time
proxy = socket.create_connection(("127.0.0.1", int(os.environ["HTTPS_PROXY"].rpartition(":")[2])))
proxy.sendall(b"CONNECT localhost:%s HTTP/1.0\\r\\n\\r\\n" % sys.argv[1].encode())
began, total, room = time.monotonic(), 0, bytearray(2**20)
while size := proxy.recv_into(room):
    total += size
print(total / 1e6 / (time.monotonic() - began))
"""


def serve(server):
    with suppress(OSError):
        while True:
            with server.accept()[0] as client:
                for _ in range(MEGABYTES):
                    client.sendall(bytes(10**6))


def milliseconds(action):
    began = time.monotonic()
    action()
    return 1000 * (time.monotonic() - began)


def start(session):
    session.call("session.suspend")
    began = time.time()
    turn = session.start(["say", "."])
    session.ended(turn)
    return 1000 * (session.events.of("process.started")[-1]["time"] - began)


def memory(session):
    leader = psutil.Process(session.get()["process"]["pid"])
    return sum(one.memory_full_info().pss for one in (leader, *leader.children(recursive=True))) / 1e6


def stop_time(session):
    times = []
    for _ in range(10):
        turn = session.start(["say", "."], ["await_cancel"], ["finish", "cancelled"])
        session.wait("message", turnId=turn)
        times.append(milliseconds(lambda turn=turn: session.call("turn.cancel", turnId=turn)))
        session.ended(turn)
    return median(times)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        yard(Path(folder)) as place,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        plain, boxed = place.session(sandbox=False), place.session(allowHosts=["localhost"])
        outside, inside = map(median, zip(*((start(plain), start(boxed)) for _ in range(9)), strict=True))
        print(f"An agent's start: {outside:.0f} ms, and {inside:.0f} in a sandbox (target: 100 more)")
        turns = (
            [milliseconds(partial(shell, one, "date +%N > a")) for one in (plain, boxed)] for _ in range(9)
        )
        outside, inside = map(median, zip(*turns, strict=True))
        print(
            f"A turn that edits a file, with its checkpoints: {outside:.0f} ms, and {inside:.0f} in a sandbox"
        )
        print(f"Memory: {memory(boxed) - memory(plain):.1f} MB more (target: 5)")
        threading.Thread(target=serve, args=[server], daemon=True).start()
        line = shlex.join([sys.executable, "-c", DOWNLOAD, str(server.getsockname()[1])])
        print(f"A download: {float(shell(boxed, line)):.0f} MB/s (target: 200)")
        quiet = stop_time(plain)
        boxed.start(["shell", f"for i in $(seq 50); do {line}; done"])
        beside = stop_time(plain)
        print(f"Another session's Stop, until its turn ends: {quiet:.0f} ms; beside a download: {beside:.0f}")
