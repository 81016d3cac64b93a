"""Puts the daemon together, runs it until it is told to stop, and takes it apart in the reverse order."""

import resource
import signal
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from typing import TypeAlias

import trio

from ..protocol.home import Home
from ..providers.process.forest import ProcessForest
from . import config, files, schema
from .journal import Journal
from .server.access import Access
from .server.doors import Doors
from .server.host import Host
from .server.listeners import CannotListen, listen_on_tcp, listen_on_unix, tls_context
from .server.web.browsers import Browsers
from .session.seats import Seats
from .session.surroundings import Surroundings
from .supervisor import open_supervisor

#: The failures to start that are the user's to fix. Each one's text says how.
START_FAILURES = (config.BadConfig, files.HomeUnusable, schema.Unusable, CannotListen)
#: Room for the stated number of connections, and four descriptors for each of hundreds of agents.
_DESCRIPTORS = 8192

Announce: TypeAlias = Callable[[str, config.Config], None]


def serve(home: Home, announce: Announce) -> None:
    """`announce` is given the URL once the daemon answers there."""
    settings = config.load(home)
    tls = tls_context(*settings.server.tls) if settings.server.tls else None
    _allow_descriptors()
    with (
        files.occupied(home),
        listen_on_tcp(settings.server.host, settings.server.port) as tcp,
        closing(Journal(home.journal)) as journal,
        listen_on_unix(home) as unix,
    ):
        address, port = tcp.getsockname()[:2]
        address = f"[{address}]" if tcp.family == socket.AF_INET6 else address
        token = files.read_token(home)
        access = Access(token, settings.server, address, port, Browsers(home, token))
        trio.run(_run, home, settings, journal, access, [tcp, unix], tls, announce)


def _allow_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        with suppress(ValueError, OSError):
            wanted = _DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _run(
    home: Home,
    settings: config.Config,
    journal: Journal,
    access: Access,
    sockets: list[socket.socket],
    tls: ssl.SSLContext | None,
    announce: Announce,
) -> None:
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    supervision = settings.supervision
    # A second signal changes nothing: shutting down takes a bounded time, and must not be cut short.
    with trio.open_signal_receiver(*numbers) as signals:
        async with ProcessForest(home.state_folder, supervision.kill_grace).tended() as forest:
            seats = Seats(supervision.max_processes)
            world = Surroundings(
                journal,
                forest,
                settings.providers,
                supervision,
                Counter(),
                home.sessions,
                seats,
                settings.unattended,
            )
            async with open_supervisor(world) as supervisor, trio.open_nursery() as nursery:
                host = Host(home, settings, supervisor, access)
                doors = Doors(host, tls)
                nursery.start_soon(doors.serve, sockets)
                nursery.start_soon(host.renderer.run)
                nursery.start_soon(_heed, signals, host)
                nursery.start_soon(_drain, host)
                with files.published(home, access.url):
                    announce(access.url, settings)
                    await host.stopping.wait()
                await supervisor.shut_down()
                await doors.say_goodbye()
                nursery.cancel_scope.cancel()
        # Trio would deliver again, to the default handler, a signal that was never taken.
        with trio.move_on_after(0.001):
            await _heed(signals, host)


async def _heed(signals: AsyncIterator[int], host: Host) -> None:
    async for _ in signals:
        host.stopping.set()


async def _drain(host: Host) -> None:
    await host.draining.wait()
    await host.supervisor.drain()
    host.stopping.set()
