"""Puts the daemon together, runs it until it is told to stop, and takes it apart in the reverse order."""

import linecache
import logging
import os
import resource
import signal
import socket
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from typing import TypeAlias

import trio

from ..protocol.errors import Refused
from ..protocol.home import Home
from ..protocol.version import VERSION
from ..providers.holder.launch import Launcher
from ..providers.holder.pool import open_holders
from ..providers.process.manager import TreeManager, new_run
from . import config
from .imports import Imports
from .jobs.api import Jobs
from .jobs.delegation import Delegation
from .search.api import Search
from .server.auth.access import Access
from .server.auth.browsers import Browsers
from .server.control import DaemonControl, Ending
from .server.listener import Listener
from .server.sockets import CannotListen, listen_on_tcp, listen_on_unix, take_activated, tls_context
from .sessions.actor.process_slots import ProcessSlots
from .sessions.actor.resources import Resources
from .sessions.api import Sessions
from .sessions.supervisor import Supervisor, open_supervisor
from .store import schema
from .store.journal import Journal
from .system import home_files
from .system.config_file import BadConfig
from .system.memory import trim_when_quiet
from .system.sd_notify import SystemdNotifier
from .system.side_tasks import contained, keep_running
from .system.sleep_inhibitor import SleepInhibitor
from .tidy.api import Tidy

logger = logging.getLogger(__name__)

#: Failures to start that the user can fix. Each exception's text says how.
START_FAILURES = (BadConfig, home_files.HomeUnusable, schema.Unusable, CannotListen)
#: Room for the stated number of connections, and six descriptors for each of hundreds of agents.
_DESCRIPTORS = 8192
_STATUS_SECONDS, _HOME_SECONDS = 1, 2

Announce: TypeAlias = Callable[[str, config.Config], None]


class _MachineClock(trio.abc.Clock):
    """Trio's own clock adds a random offset. Without one, a stored deadline holds for the next daemon too."""

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return time.monotonic()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - time.monotonic()


def serve(home: Home, announce: Announce) -> bool:
    """Returns whether to start a successor. `announce` is given the URL once the daemon answers there."""
    systemd, passed = SystemdNotifier.take_from_environment(), take_activated()
    settings = config.load(home)
    tls = tls_context(*settings.server.tls) if settings.server.tls else None
    _allow_descriptors()
    linecache.clearcache()  # attrs keeps the source of each method that it generates: 1 MB in all.
    with (
        home_files.occupied(home) as is_lost,
        listen_on_tcp(passed, settings.server) as tcp,
        closing(Journal(home.journal)) as journal,
        listen_on_unix(passed, home) as unix,
    ):
        address, port = tcp[0].getsockname()[:2]
        address = f"[{address}]" if tcp[0].family == socket.AF_INET6 else address
        token = home_files.ensure_token(home)
        access = Access(token, settings.server, address, port, Browsers(home, token))
        arguments = home, is_lost, settings, journal, access, tcp + unix, tls, systemd, announce
        ending = trio.run(_run, *arguments, clock=_MachineClock())
    logger.info("Stopped." if ending == "stop" else "Stopped, for a successor.")
    return ending == "restart"


def _allow_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        with suppress(ValueError, OSError):
            wanted = _DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def assemble(home: Home, settings: config.Config, supervisor: Supervisor, access: Access) -> DaemonControl:
    """Build the services. They read the settings through the control, so that a reload reaches them."""
    sessions = Sessions(supervisor)
    jobs = Jobs(sessions, lambda: control.settings.jobs, SleepInhibitor(supervisor.resources.trees))
    search = Search(sessions, home)
    control: DaemonControl = DaemonControl(
        home=home,
        settings=settings,
        access=access,
        supervisor=supervisor,
        sessions=sessions,
        jobs=jobs,
        delegation=Delegation(sessions, jobs, lambda: control.settings),
        imports=Imports(
            sessions, supervisor.resources.trees, lambda: control.settings.supervision.start_timeout
        ),
        search=search,
        tidy=Tidy(sessions, search, home, lambda: control.settings),
    )
    return control


async def _run(
    home: Home,
    is_lost: Callable[[], bool],
    settings: config.Config,
    journal: Journal,
    access: Access,
    sockets: list[socket.socket],
    tls: ssl.SSLContext | None,
    systemd: SystemdNotifier,
    announce: Announce,
) -> Ending | None:
    supervision, counters = settings.supervision, Counter[str]()
    trees = TreeManager(home.state_folder, supervision.kill_grace, new_run(home.holder_runs()))
    trees.leave_inherited_tree()
    launcher = Launcher(home, trees, under_systemd=bool(systemd.address))
    # A second signal changes nothing: shutting down takes a bounded time, and must not be cut short.
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2) as signals:
        async with (
            trees.watched(),
            open_holders(launcher, trees, config.for_holders(home, settings), counters) as holders,
        ):
            resources = Resources(
                journal,
                trees,
                holders,
                settings.providers,
                supervision,
                counters,
                home,
                ProcessSlots(supervision.max_processes),
                settings.safeguards,
                console=f"http{access.url.removeprefix('ws')}",
            )
            async with open_supervisor(resources) as supervisor, trio.open_nursery() as nursery:
                control = assemble(home, settings, supervisor, access)
                listener = Listener(control, tls)
                nursery.start_soon(control.jobs.run, control.stopping)
                nursery.start_soon(keep_running, "Keeping the machine awake", control.jobs.inhibitor.run)
                nursery.start_soon(listener.serve, sockets)
                nursery.start_soon(control.renderer.run)
                nursery.start_soon(keep_running, "Trimming memory", trim_when_quiet, journal)
                nursery.start_soon(keep_running, "Indexing", control.search.updates.run)
                nursery.start_soon(keep_running, "Retention", control.tidy.apply_retention)
                nursery.start_soon(keep_running, "Examining worktrees", control.tidy.glance_at_suspended)
                nursery.start_soon(_handle_signals, signals, control)
                nursery.start_soon(_stop_without_a_home, is_lost, control)
                nursery.start_soon(_drain, control, supervisor, systemd)
                nursery.start_soon(keep_running, "Feeding the watchdog", systemd.feed_watchdog)
                with home_files.published(home, access.url):
                    announce(access.url, settings)
                    logger.info("Started version %s at %s, as pid %d.", VERSION, access.url, os.getpid())
                    systemd.tell(READY=1, STATUS=_status(control, supervisor))
                    if systemd.address:
                        nursery.start_soon(
                            keep_running, "The status line", _report_status, control, supervisor, systemd
                        )
                    await control.stopping.wait()
                systemd.tell(STOPPING=1, STATUS="Stopping")
                await supervisor.shut_down(for_a_successor=control.keeps_agents)
                await listener.close_connections()
                nursery.cancel_scope.cancel()
        if not (control.keeps_agents or is_lost()):  # Another daemon may be at the home's path by now.
            await launcher.sweep()
        # Take any signal that is still pending, or Trio would pass it to the default handler.
        with trio.move_on_after(0.001):
            await _handle_signals(signals, control)
    return control.ending


async def _handle_signals(signals: AsyncIterator[int], control: DaemonControl) -> None:
    on_terminal = os.isatty(1)
    async for number in signals:
        # SIGHUP reloads the config, unless the daemon's terminal has just been closed.
        if number != signal.SIGHUP or (on_terminal and not os.isatty(1)):
            control.end("leave" if number == signal.SIGUSR2 else "stop")
        elif not control.stopping.is_set():
            with contained("Reloading the config"):
                _reload(control)


async def _stop_without_a_home(is_lost: Callable[[], bool], control: DaemonControl) -> None:
    while not is_lost():  # noqa: ASYNC110 - nothing announces a deletion on every system
        await trio.sleep(_HOME_SECONDS)
    logger.error("Stopping, because %s has been deleted or moved.", control.home.state_folder)
    control.end("stop")


def _reload(control: DaemonControl) -> None:
    try:
        later = control.reload()
    except Refused as refusal:
        logger.error("%s", refusal)
    else:
        logger.info("Reloaded the config.%s", " Some of it waits for a restart." * later)


def _status(control: DaemonControl, supervisor: Supervisor) -> str:
    states = Counter[str]()
    with suppress(Refused):
        wakeful = supervisor.resources.journal.wakeful()
        states.update(supervisor.state(id, with_tools=False).label for id in wakeful)
    counts = ", ".join(f"{number} {state}" for state, number in sorted(states.items())) or "no agent awake"
    return f"{'Draining' if control.draining.is_set() else f'Listening on {control.access.url}'}; {counts}"


async def _report_status(control: DaemonControl, supervisor: Supervisor, systemd: SystemdNotifier) -> None:
    """Keep the line that `systemctl status` shows up to date."""
    changed, last = trio.Event(), ""
    supervisor.resources.journal.observers.add(lambda _: changed.set())
    while not control.stopping.is_set():
        changed = trio.Event()
        if (status := _status(control, supervisor)) != last:
            systemd.tell(STATUS=(last := status))
        await changed.wait()
        await trio.sleep(_STATUS_SECONDS)


async def _drain(control: DaemonControl, supervisor: Supervisor, systemd: SystemdNotifier) -> None:
    await control.draining.wait()
    # Do not send STOPPING: it starts TimeoutStopSec, and the turns may take hours.
    systemd.tell(STATUS=_status(control, supervisor))
    await supervisor.drain()
    control.stopping.set()
