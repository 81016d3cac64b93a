"""Puts the daemon together, runs it until it is signalled, and takes it apart in the reverse order."""

import signal
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing

import trio

from ..protocol.home import Home
from ..providers.process.forest import ProcessForest
from . import config, files
from .journal import Journal, Unusable
from .server.access import Access
from .server.listeners import CannotListen, Server, listen_on_tcp, listen_on_unix
from .session.actor import Surroundings
from .supervisor import open_supervisor

#: The failures to start that are the user's to fix. Each one's text says how.
START_FAILURES = (config.BadConfig, files.HomeUnusable, Unusable, CannotListen)


def serve(home: Home, announce: Callable[[str, config.Config], None]) -> None:
    """`announce` is given the URL once the daemon answers there."""
    settings = config.load(home)
    with (
        files.occupied(home),
        listen_on_tcp(settings.server.host, settings.server.port) as tcp,
        closing(Journal(home.journal)) as journal,
        listen_on_unix(home) as unix,
    ):
        host = f"[{settings.server.host}]" if tcp.family == socket.AF_INET6 else settings.server.host
        port = tcp.getsockname()[1]
        access = Access.for_address(host, port, files.read_token(home), settings.server.allowed_origins)

        async def until(stop: trio.Event) -> None:
            url = f"ws://{host}:{port}"
            with files.published(home, url):
                announce(url, settings)
                await stop.wait()

        trio.run(_run, home, settings, journal, access, [tcp, unix], until)


async def _run(
    home: Home,
    settings: config.Config,
    journal: Journal,
    access: Access,
    sockets: list[socket.socket],
    until: Callable[[trio.Event], Awaitable[None]],
) -> None:
    stop = trio.Event()
    async with trio.open_nursery() as signals:
        await signals.start(_await_signals, stop)
        async with ProcessForest(home.state_folder, settings.supervision.kill_grace).tended() as forest:
            world = Surroundings(
                journal, forest, settings.providers, settings.supervision, Counter(), home.sessions
            )
            async with open_supervisor(world) as supervisor, trio.open_nursery() as nursery:
                server = Server(supervisor, access)
                nursery.start_soon(server.serve, sockets)
                await until(stop)
                await supervisor.shut_down()
                await server.say_goodbye()
                nursery.cancel_scope.cancel()
        signals.cancel_scope.cancel()


async def _await_signals(stop: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    """A second signal changes nothing: shutting down takes a bounded time, and must not be cut short."""
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    with trio.open_signal_receiver(*numbers) as received:
        task_status.started()
        async for _ in received:
            stop.set()
