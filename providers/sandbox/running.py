"""The one seam that says where a process runs: as it is, or in its sandbox."""

import marshal
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from ..confinement import Confinement, Network
from ..interface import Command
from . import bubblewrap, gate, places, proxy
from .logins import SharedLogin

_LAUNCHER = str(Path(__file__).resolve().with_name("launcher.py"))


@asynccontextmanager
async def placed(command: Command, cwd: str, refused: Callable[[str], None]) -> AsyncIterator[Command]:
    """Yield the command to spawn, in a new POSIX session. Its network lasts until the block ends.

    `refused` is told of each host that the command was kept from.
    """
    if (sandbox := command.confinement) is None:
        yield command
        return
    logins = [SharedLogin(login, sandbox.folder) for login in sandbox.logins]
    async with AsyncExitStack() as stack:
        if sandbox.gated:
            await stack.enter_async_context(gate.entered(sandbox.folder))
        ours, theirs = map(stack.enter_context, socket.socketpair())
        settings = stack.enter_context(tempfile.TemporaryFile(dir=sandbox.folder))  # noqa: SIM115
        settings.write(_launcher_settings(command, sandbox))
        settings.seek(0)
        descriptors = settings.fileno(), theirs.fileno()
        launcher = os.path.realpath(sys.executable), "-IS", _LAUNCHER, *map(str, descriptors)
        argv = *bubblewrap.command_line(sandbox.bubblewrap, sandbox.mounts, cwd), *launcher, *command.argv
        for login in logins:
            login.synchronise()
            stack.callback(login.synchronise, leaving=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_serve, ours, sandbox.network, proxy.Proxy(sandbox.network, refused, logins))
            for login in logins:
                nursery.start_soon(login.keep_in_step)
            # Bubblewrap starts outside, so it gets no variables: LD_LIBRARY_PATH may name the agent's files.
            yield evolve(command, argv=argv, env={}, confinement=None, descriptors=descriptors)
            nursery.cancel_scope.cancel()


def _launcher_settings(command: Command, sandbox: Confinement) -> bytes:
    links = {f"{places.HOME}/{place}": target for place, target in sandbox.home_links.items()}
    addresses = [*sandbox.network.ports, *([places.BRIDGE] if sandbox.network.bridge else [])]
    return marshal.dumps((dict(command.env), links, addresses))


async def _serve(launcher: socket.socket, network: Network, web: proxy.Proxy) -> None:
    services: list[tuple[proxy.Handler, int]] = [
        (partial(proxy.forward_port, port), proxy.CONNECTIONS) for port in network.ports
    ]
    if network.bridge:
        services.append((partial(proxy.forward_bridge, *network.bridge), proxy.BRIDGE_CONNECTIONS))
    services.append((web, proxy.CONNECTIONS))
    await trio.lowlevel.wait_readable(launcher)
    _, descriptors, _, _ = socket.recv_fds(launcher, 1, len(services))
    with ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            for descriptor, service in zip(descriptors, services, strict=False):
                os.set_inheritable(descriptor, False)
                nursery.start_soon(
                    proxy.serve, stack.enter_context(socket.socket(fileno=descriptor)), *service
                )
