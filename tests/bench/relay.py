"""The least that a Trio daemon must do for a round trip that is on disk: `relay.py PORT PROGRAM...`.

It passes lines between one WebSocket and one agent without parsing them. Before it passes on a prompt, or
the turn's end, it syncs one row in a thread, as the journal does. It keeps no state and no log.
"""

import sqlite3
import subprocess
import sys
from contextlib import suppress

import trio
import trio_websocket

from turnkeeper.daemon.store.writer import in_thread

database = sqlite3.connect("relay.db", isolation_level=None, check_same_thread=False)
database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE lines (line)")


async def store(line):
    await in_thread(database.execute, "INSERT INTO lines VALUES (?)", [line])


async def downstream(agent, websocket):
    rest = b""
    async for data in agent.stdout:
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if b"stopReason" in line:
                await store(line)
            await websocket.send_message(line.decode())


async def relay(request):
    websocket = await request.accept()
    agent = await trio.lowlevel.open_process(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(downstream, agent, websocket)
        with suppress(trio_websocket.ConnectionClosed):
            while line := await websocket.get_message():
                await store(line)
                await agent.stdin.send_all(f"{line}\n".encode())


if __name__ == "__main__":
    trio.run(trio_websocket.serve_websocket, relay, "127.0.0.1", int(sys.argv[1]), None)
