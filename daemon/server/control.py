"""What a connection can reach: the sessions, and the daemon's own controls."""

from collections import Counter

import trio
from attrs import evolve

from ...protocol.errors import Reason, Refused
from ...protocol.home import Home
from ...providers.registry import describe_provider
from .. import config
from ..sessions.create import Creator
from ..sessions.supervisor import Supervisor
from ..system import home_files
from .auth.access import Access
from .auth.browsers import Browsers
from .web.renderer import Renderer


class DaemonControl:
    def __init__(self, home: Home, settings: config.Config, supervisor: Supervisor, access: Access) -> None:
        self.home = home
        self.settings = settings
        self.supervisor = supervisor
        self.creator = Creator(supervisor, home.worktrees)
        self.access = access
        #: Replaced each time that it is set. Connections that are open must then pass the checks again.
        self.access_changed = trio.Event()
        #: By whether they are local. They are counted apart, so that the network cannot lock the owner out.
        self.connections = Counter[bool]()
        self.renderer = Renderer()
        #: `draining` asks for a stop once the running turns have ended, and `stopping` for one now.
        self.draining = trio.Event()
        self.stopping = trio.Event()

    def change_access(self, access: Access) -> None:
        self.access = access
        self.access_changed.set()
        self.access_changed = trio.Event()

    def rotate_token(self) -> str:
        try:
            token = home_files.new_token(self.home)
        except home_files.HomeUnusable as exc:
            raise Refused(Reason.STORAGE_FAILED, f"{exc} The old token still holds.") from None
        self.change_access(evolve(self.access, token=token, browsers=Browsers(self.home, token)))
        return token

    def reload(self) -> bool:
        """Read the config again. Returns whether some of what changed has to wait for a restart."""
        try:
            new = config.load(self.home)
        except config.BadConfig as exc:
            raise Refused(Reason.INVALID_PARAMS, f"{exc} The old settings stay in force.") from None
        old, resources = self.settings, self.supervisor.resources
        server = evolve(new.server, host=old.server.host, port=old.server.port, tls=old.server.tls)
        supervision = evolve(new.supervision, kill_grace=old.supervision.kill_grace)
        self.settings = evolve(new, server=server, supervision=supervision)
        resources.providers, resources.supervision, resources.unattended = (
            new.providers,
            supervision,
            new.unattended,
        )
        resources.process_slots.resize(supervision.max_processes)
        self.change_access(evolve(self.access, settings=server))
        return (server, supervision) != (new.server, new.supervision)

    def default_provider(self) -> str | None:
        """The one that the config names, or else the first that is installed. Never the scripted one."""
        if self.settings.default_provider:
            return self.settings.default_provider
        for name, provider in self.settings.providers.items():
            if name != "demo" and describe_provider(name, provider)["available"]:
                return name
        return None
