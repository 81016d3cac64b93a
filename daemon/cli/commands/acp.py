"""`turnkeeper acp`: the program that an editor spawns, which joins its stdio to the daemon's `/acp`."""

from urllib.parse import urlencode

import click

from ....protocol.limits import CLIENT_MESSAGE_BYTES
from ....protocol.websocket import Unreachable, WebSocket
from ...bridge import Bridge
from ..acp_relay import Relay
from ..args.environment import environment_for
from ..args.lookup import provider_option
from ..args.new_session import under_far_home
from ..args.options import pass_target
from ..connect.autostart import Target


@click.command()
@provider_option("The agent for new sessions. Default: the daemon's default.")
@pass_target
def acp(target: Target, provider: str | None) -> None:
    """Be an editor's ACP agent, on stdin and stdout.

    Put this command in the editor's settings. It starts the daemon if need be, and carries on when
    the daemon restarts. Turns go on after the editor has closed.
    """
    path, first = f"/acp?{urlencode({'provider': provider})}" if provider else "/acp", True

    def connect(start: bool) -> WebSocket:
        nonlocal first
        try:
            daemon = target.open(path, start=start)
        except click.UsageError as exc:
            raise Unreachable(exc.message) from None  # An editor shows a reply, and may hide stderr.
        daemon, first = target.checked(daemon) if first else daemon, False
        return daemon

    bridge = Bridge(connect, CLIENT_MESSAGE_BYTES)
    bridge.run(
        Relay(
            bridge.to_peer, bridge.to_daemon, environment_for(target), under_far_home if target.host else str
        )
    )
