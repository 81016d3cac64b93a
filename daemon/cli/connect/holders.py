"""What `daemon status` and `doctor` say about the versions that are running."""

import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from ....protocol import methods as m
from ....protocol.home import Home, socket_address
from ....protocol.text import plural
from ....protocol.version import VERSION, installation

if TYPE_CHECKING:
    from ....providers.holder.messages import Greeting


def is_replaced(info: m.Daemon) -> bool:
    """Whether the local daemon that gave this `daemon.info` runs other code than this command does."""
    return info["versions"]["turnkeeper"] != VERSION or info["installation"] != installation()


def describe_version(info: m.Daemon, *, local: bool) -> str:
    version: str = info["versions"]["turnkeeper"]
    if not local:
        return version if version == VERSION else f"{version}, while this command is {VERSION}"
    if not is_replaced(info):
        return version
    installed = VERSION if version != VERSION else f"another copy of {VERSION}"
    return f"{version}, while {installed} is installed; `turnkeeper daemon restart` switches to it"


def describe_holder(holder: m.Holder) -> str:
    note = "" if holder["current"] else "; it takes no new agents, and ends with its last"
    return f"pid {holder['pid']}, version {holder['version']}, {plural(holder['agents'], 'agent')}{note}"


def waiting_holders(home: Home) -> list[m.Holder]:
    """What `daemon.info` would say of the holders, for when no daemon can."""
    found = _greetings(home)
    return [one.describe(len(one.agents), current=one.installation == installation()) for one in found]


def incompatible_version(home: Home) -> str | None:
    """The version of a holder whose agents a daemon of this version could not take over, if there is one."""
    return next((one.version for one in _greetings(home) if one.agents and not one.is_compatible), None)


def _greetings(home: Home) -> list["Greeting"]:
    """Ask the holders what they are. This does not extend their lease."""
    if not (runs := home.holder_runs()):
        return []
    from ....providers.holder import messages

    found = []
    for run in runs:
        with suppress(OSError, messages.BadFrame), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            with socket_address(home.holder_socket(run)) as address:
                connection.connect(address)
            connection.sendall(messages.encode(messages.Hello()))
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as reply:
                greeting = messages.decode(reply.read()[messages.LENGTH.size :])
            if isinstance(greeting, messages.Greeting):
                found.append(greeting)
    return found
