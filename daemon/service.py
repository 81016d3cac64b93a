"""Puts the daemon together, runs it until it is told to stop, and takes it apart in the reverse order."""

import logging
import os
import resource
import signal
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from typing import TypeAlias

import trio

from ..protocol.errors import Refused
from ..protocol.home import Home
from ..protocol.version import VERSION
from ..providers.process.forest import ProcessForest
from . import config, files, schema
from .journal import Journal
from .memory import trim_when_quiet
from .notify import Manager
from .server.access import Access
from .server.doors import Doors
from .server.host import Host
from .server.listeners import CannotListen, listen_on_tcp, listen_on_unix, take_activated, tls_context
from .server.web.browsers import Browsers
from .session.seats import Seats
from .session.surroundings import Surroundings
from .supervisor import open_supervisor

logger = logging.getLogger(__name__)

#: The failures to start that are the user's to fix. Each one's text says how.
START_FAILURES = (config.BadConfig, files.HomeUnusable, schema.Unusable, CannotListen)
#: Room for the stated number of connections, and four descriptors for each of hundreds of agents.
_DESCRIPTORS = 8192
_STATUS_SECONDS = 1

Announce: TypeAlias = Callable[[str, config.Config], None]


def serve(home: Home, announce: Announce) -> None:
    """`announce` is given the URL once the daemon answers there."""
    manager, passed = Manager.take_from_environment(), take_activated()
    settings = config.load(home)
    tls = tls_context(*settings.server.tls) if settings.server.tls else None
    _allow_descriptors()
    with (
        files.occupied(home),
        listen_on_tcp(passed, settings.server.host, settings.server.port) as tcp,
        closing(Journal(home.journal)) as journal,
        listen_on_unix(passed, home) as unix,
    ):
        address, port = tcp[0].getsockname()[:2]
        address = f"[{address}]" if tcp[0].family == socket.AF_INET6 else address
        token = files.read_token(home)
        access = Access(token, settings.server, address, port, Browsers(home, token))
        trio.run(_run, home, settings, journal, access, tcp + unix, tls, manager, announce)
    logger.info("Stopped.")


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
    manager: Manager,
    announce: Announce,
) -> None:
    supervision = settings.supervision
    # A second signal changes nothing: shutting down takes a bounded time, and must not be cut short.
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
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
                nursery.start_soon(trim_when_quiet, journal)
                nursery.start_soon(_heed, signals, host)
                nursery.start_soon(_drain, host, manager)
                nursery.start_soon(manager.feed_watchdog)
                with files.published(home, access.url):
                    announce(access.url, settings)
                    logger.info("Started version %s at %s, as pid %d.", VERSION, access.url, os.getpid())
                    manager.tell(READY=1, STATUS=_status(host))
                    if manager.address:
                        nursery.start_soon(_report, host, manager)
                    await host.stopping.wait()
                manager.tell(STOPPING=1, STATUS="Stopping")
                await supervisor.shut_down()
                await doors.say_goodbye()
                nursery.cancel_scope.cancel()
        # Trio would deliver again, to the default handler, a signal that was never taken.
        with trio.move_on_after(0.001):
            await _heed(signals, host)


async def _heed(signals: AsyncIterator[int], host: Host) -> None:
    on_terminal = os.isatty(1)
    async for number in signals:
        # SIGHUP keeps its first meaning for a daemon whose terminal has just been closed.
        if number != signal.SIGHUP or (on_terminal and not os.isatty(1)):
            host.stopping.set()
        elif not host.stopping.is_set():
            try:
                later = host.reload()
            except Refused as refusal:
                logger.error("%s", refusal)
            else:
                logger.info("Reloaded the config.%s", " Some of it waits for a restart." * later)


def _status(host: Host) -> str:
    states = Counter[str]()
    with suppress(Refused):
        states.update(host.supervisor.state(id).label for id in host.supervisor.world.journal.wakeful())
    counts = ", ".join(f"{number} {state}" for state, number in sorted(states.items())) or "no agent awake"
    return f"{'Draining' if host.draining.is_set() else f'Listening on {host.access.url}'}; {counts}"


async def _report(host: Host, manager: Manager) -> None:
    """Keep the line that `systemctl status` shows up to date."""
    changed, last = trio.Event(), ""
    host.supervisor.world.journal.observers.add(lambda _: changed.set())
    while not host.stopping.is_set():
        changed = trio.Event()
        if (status := _status(host)) != last:
            manager.tell(STATUS=(last := status))
        await changed.wait()
        await trio.sleep(_STATUS_SECONDS)


async def _drain(host: Host, manager: Manager) -> None:
    await host.draining.wait()
    # Not STOPPING, which would start the clock of TimeoutStopSec on turns that may take hours.
    manager.tell(STATUS=_status(host))
    await host.supervisor.drain()
    host.stopping.set()
