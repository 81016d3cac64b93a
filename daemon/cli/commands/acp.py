"""`turnkeeper acp`: the program that an editor spawns, which joins its stdio to the daemon's `/acp`."""

from typing import TYPE_CHECKING

import click

from ..args.options import pass_target

if TYPE_CHECKING:
    from ..connect.autostart import Target


@click.command()
@click.option("--provider", metavar="NAME", help="The agent for new sessions. Default: the daemon's default.")
@pass_target
def acp(target: "Target", provider: str | None) -> None:
    """Be an editor's ACP agent, on stdin and stdout.

    Put this command in the editor's settings. It starts the daemon if need be, and carries on when
    the daemon restarts. Turns go on after the editor has closed.
    """
    from ..bridge.pump import Pump

    Pump(target, provider).run()
