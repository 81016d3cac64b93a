"""What a connection can reach: the sessions, and the daemon's own controls."""

import os
import platform
import sqlite3
import time
from collections import Counter
from pathlib import Path
from typing import Literal, TypeAlias

import trio
from attrs import define, evolve, field

from ...protocol import acp, limits
from ...protocol.convert import to_json
from ...protocol.errors import Invalid, StorageError
from ...protocol.home import Home
from ...protocol.methods import Daemon, Deleted, SessionDelete, UsageGet, UsageTotals
from ...protocol.text import JsonObject, clip
from ...protocol.version import RPC_VERSION, VERSION, installation
from ...providers.registry import first_available
from .. import config
from ..imports import Imports
from ..jobs.api import Jobs
from ..jobs.delegation import Delegation
from ..search.api import Search
from ..sessions import spending
from ..sessions.api import Sessions
from ..sessions.supervisor import Supervisor
from ..store.backup import copy_journal
from ..store.schema import MIGRATIONS
from ..system import home_files
from ..system.config_file import BadConfig
from ..system.replace_file import replacing
from ..tidy.api import Tidy
from .auth.access import Access
from .auth.browsers import Browsers
from .web.renderer import Renderer

_COUNTERS = ("eventsRecorded", "processesStarted", "noiseLines", "actorFailures")
#: "stop" ends the agents too. The others leave them to a successor, which with "restart" this daemon starts.
Ending: TypeAlias = Literal["stop", "leave", "restart"]


@define(kw_only=True)
class DaemonControl:
    """`app.assemble` makes this. A reload replaces `settings` and `access`."""

    home: Home
    settings: config.Config
    access: Access
    _supervisor: Supervisor
    sessions: Sessions
    jobs: Jobs
    delegation: Delegation
    imports: Imports
    search: Search
    tidy: Tidy
    renderer: Renderer = field(factory=Renderer)
    #: Woken when `access` changes. Open connections must then pass its checks again.
    access_changed: trio.lowlevel.ParkingLot = field(factory=trio.lowlevel.ParkingLot)
    #: Local (True) and TCP connections are counted apart, so that the network cannot lock the owner out.
    connections: Counter[bool] = field(factory=Counter)
    #: `draining` asks for a stop once the running turns have ended, and `stopping` for one now.
    draining: trio.Event = field(factory=trio.Event)
    stopping: trio.Event = field(factory=trio.Event)
    ending: Ending | None = None
    _installation: str = field(factory=installation)

    def end(self, ending: Ending, *, drain: bool = False) -> None:
        if self.ending != "stop":  # A restart never undoes a stop.
            self.ending = ending
        (self.draining if drain else self.stopping).set()

    @property
    def keeps_agents(self) -> bool:
        """Whether the agents are left to a successor when this daemon exits."""
        return self.ending in ("leave", "restart") and self.settings.supervision.orphan_timeout > 0

    async def usage(self, request: UsageGet) -> UsageTotals:
        return await spending.totals(self._supervisor.resources, request, self.settings.jobs.limit_retry)

    async def delete_session(self, request: SessionDelete) -> Deleted:
        await self.jobs.before_deletion(request.session_id)
        async with self.search.updates.deleting():
            return await self.sessions.delete(request)

    def change_access(self, access: Access) -> None:
        self.access = access
        self.access_changed.unpark_all()

    def rotate_token(self) -> str:
        try:
            token = home_files.new_token(self.home)
        except home_files.HomeUnusable as exc:
            raise StorageError(f"{exc} The old token still holds.") from None
        self.change_access(evolve(self.access, token=token, browsers=Browsers(self.home, token)))
        return token

    def reload(self) -> bool:
        """Read the config again. Returns whether some of what changed has to wait for a restart."""
        try:
            new = config.load(self.home)
        except BadConfig as exc:
            raise Invalid(f"{exc} The old settings stay in force.") from None
        old, resources = self.settings, self._supervisor.resources
        server = evolve(new.server, host=old.server.host, port=old.server.port, tls=old.server.tls)
        supervision = evolve(new.supervision, kill_grace=old.supervision.kill_grace)
        self.settings = evolve(new, server=server, supervision=supervision)
        resources.providers = new.providers
        resources.supervision = supervision
        resources.safeguards = new.safeguards
        resources.holders.configure(config.for_holders(self.home, self.settings))
        resources.process_slots.resize(supervision.max_processes)
        self.tidy.note_reload()
        self.change_access(evolve(self.access, settings=server))
        return (server, supervision) != (new.server, new.supervision)

    async def back_up(self, path: Path) -> int:
        """Returns the size of the copy."""

        def write() -> int:
            if not path.is_absolute():
                raise ValueError("the path must be absolute")
            if path.exists() and not path.is_file():
                raise ValueError("that is not a regular file")
            if path.resolve() in (
                Path(f"{self.home.journal.resolve()}{end}") for end in ("", "-wal", "-shm")
            ):
                raise ValueError("that is the journal itself")
            with replacing(path, 0o600) as draft:
                copy_journal(self.home.journal, draft, trio.from_thread.check_cancelled)
            return path.stat().st_size

        try:
            return await trio.to_thread.run_sync(write)
        except (ValueError, OSError, sqlite3.Error) as exc:
            kind = Invalid if isinstance(exc, ValueError) else StorageError
            cause = getattr(exc, "strerror", None) or exc
            raise kind(f"Cannot back up to {clip(str(path), 1000)}: {cause}.") from None

    def default_provider(self, env: JsonObject | None = None) -> str | None:
        """The provider that the config names, or else the first that is installed. Never the demo."""
        return self.settings.default_provider or first_available(self.sessions.environments.providers(env))

    def info(self) -> Daemon:
        return {
            "pid": os.getpid(),
            "url": self.access.url,
            "time": round(time.time(), 3),
            "draining": self.draining.is_set(),
            "configChanged": config.has_changed(self.home, self.settings),
            "versions": {
                "turnkeeper": VERSION,
                "rpc": RPC_VERSION,
                "acp": acp.VERSION,
                "journal": len(MIGRATIONS),
                "python": platform.python_version(),
            },
            "installation": self._installation,
            "holders": [
                holder.greeting.describe(len(holder.agents), current=holder.current)
                for holder in self._supervisor.resources.holders.clients
            ],
            "limits": {
                "clientMessageBytes": limits.CLIENT_MESSAGE_BYTES,
                "agentLineBytes": limits.AGENT_LINE_BYTES,
                "jsonDepth": limits.JSON_DEPTH,
                "jsonValues": limits.JSON_VALUES,
                "connections": limits.CONNECTIONS,
                "queuedPrompts": limits.QUEUED_PROMPTS,
                "openToolCalls": limits.OPEN_TOOL_CALLS,
                "openApprovalsAndQuestions": limits.OPEN_APPROVALS_AND_QUESTIONS,
                "requestsInFlight": limits.REQUESTS_IN_FLIGHT,
                "nameCharacters": limits.NAME_CHARACTERS,
                "environmentBytes": limits.ENVIRONMENT_BYTES,
                "diffBytes": limits.DIFF_BYTES,
                "renderCharacters": limits.RENDER_CHARACTERS,
                "pageBytes": limits.PAGE_BYTES,
                "handshakeSeconds": limits.HANDSHAKE_SECONDS,
                "heartbeat": self.settings.server.heartbeat,
                **to_json(self.settings.supervision),
            },
            "counters": {
                "sessionsAwake": self._supervisor.awake,
                "connections": self.connections.total(),
                **{name: self._supervisor.resources.counters[name] for name in _COUNTERS},
            },
        }
