"""The holder's process. `launch` starts it with a socket that is listening already."""

import gc
import logging
import os
import signal
import socket
import sys
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import trio

from ...protocol.errors import StartFailed
from ...protocol.home import Home
from ...protocol.version import installation

# An upgrade may replace the files under a running holder, so nothing is left to be imported on first use.
from ..claude import translator as _claude  # noqa: F401
from ..codex import git_folders as _git_folders  # noqa: F401
from ..codex import translator as _codex  # noqa: F401
from ..config.environment import Environment
from ..config.table import BadSetting, Table
from ..interface import Provider
from ..model import provider as model
from ..process.manager import TreeManager
from ..process.scopes import Scopes
from ..registry import read_providers
from .messages import Configure
from .server import Holder


def _read_providers(marker: Mapping[str, str], settings: Configure) -> Mapping[str, Provider]:
    os.environ.clear()
    os.environ.update({**settings.environment, **marker})
    try:
        providers = Table(tomllib.loads(settings.config)).table("providers")
        # A session's own environment may have the key of a preset that the daemon's lacks.
        keyless = {
            api: model.from_table(Table({}, environment=Environment({})), api) for api in model.PRESETS
        }
        return {**keyless, **read_providers(providers, Path(settings.folder))}
    except BadSetting as exc:
        raise StartFailed(f"config.toml: {exc}") from None


async def _run(
    home: Home, run: str, listener: socket.socket, kill_grace: float, scopes: Scopes | None
) -> None:
    trees = TreeManager(home.state_folder, kill_grace, run, scopes)
    holder = Holder(trees, partial(_read_providers, trees.run_marker(run)), installation())
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trees.watched(), trio.open_nursery() as nursery:

            @nursery.start_soon
            async def stop_on_a_signal() -> None:
                async for _ in signals:
                    holder.stop()

            with listener:
                await holder.serve(listener)
            home.holder_socket(run).unlink(missing_ok=True)
            await holder.kill_all()
            nursery.cancel_scope.cancel()


def main(state_folder: str, run: str, descriptor: str, kill_grace: str, *scope_command: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s holder %(process)d: %(message)s")
    # A flood allocates objects that die together at each delivery, so frequent collections only rescan them.
    gc.freeze()
    gc.set_threshold(20_000)
    scopes = Scopes(scope_command, run) if scope_command else None
    trio.run(
        _run, Home.at(state_folder), run, socket.socket(fileno=int(descriptor)), float(kill_grace), scopes
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
