"""The least that a Trio daemon must do for a round trip that is on disk: `relay.py PORT PROGRAM...`.

It passes lines between one WebSocket and one agent without parsing them. Before it passes on a prompt, or
the turn's end, it syncs one row in a thread, as the journal does. It keeps no state and no log. A second
process, `relay.py hold PROGRAM...`, stands for the holder: it copies bytes between a socket and the agent.
"""

import socket
import sqlite3
import subprocess
import sys
from contextlib import suppress

import trio
import trio_websocket

from turnkeeper.daemon.store.writer import in_thread

database = sqlite3.connect("relay.db", isolation_level=None, check_same_thread=False)


async def store(line):
    await in_thread(database.execute, "INSERT INTO lines VALUES (?)", [line])


async def downstream(holder, websocket):
    rest = b""
    async for data in holder:
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if b"stopReason" in line:
                await store(line)
            await websocket.send_message(line.decode())


async def relay(request):
    websocket = await request.accept()
    ours, theirs = trio.socket.socketpair()
    with theirs:
        await trio.lowlevel.open_process([sys.executable, __file__, "hold", *sys.argv[2:]], stdin=theirs)
    holder = trio.SocketStream(ours)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(downstream, holder, websocket)
        with suppress(trio_websocket.ConnectionClosed):
            while line := await websocket.get_message():
                await store(line)
                await holder.send_all(f"{line}\n".encode())


async def copy(source, sink):
    async for data in source:
        await sink.send_all(data)


async def hold():
    daemon = trio.SocketStream(trio.socket.from_stdlib_socket(socket.socket(fileno=0)))
    agent = await trio.lowlevel.open_process(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, daemon, agent.stdin)
        nursery.start_soon(copy, agent.stdout, daemon)


if __name__ == "__main__":
    if sys.argv[1] == "hold":
        trio.run(hold)
    else:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE lines (line)"
        )
        trio.run(trio_websocket.serve_websocket, relay, "127.0.0.1", int(sys.argv[1]), None)
