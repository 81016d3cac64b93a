"""`daemon`, `token` and `backup`: the daemon itself."""

import os
import sys
from pathlib import Path

import click

from ....protocol import methods as m
from ....protocol.client import Unreachable
from ....protocol.encoding import read_token
from ....protocol.home import Home
from ...system.home_lock import daemon_process, is_running
from ..args.lookup import sessions
from ..args.new_session import directory
from ..args.options import json_and_target, json_option, pass_target_or_run_there
from ..connect import systemd
from ..connect.autostart import Target, await_daemon, start_daemon, unless_unreachable
from ..connect.holders import describe_holder, describe_version, incompatible_version, waiting_holders
from ..connect.silence import pauses
from ..exit_status import UNREACHABLE
from ..terminal.tables import show_facts
from ..terminal.text import Line, hint, ignore_broken_pipe, show_json, show_result

_drain_option = click.option("--drain", is_flag=True, help="Let running turns finish first.")
_force_option = click.option(
    "-f", "--force", is_flag=True, help="End it with signals, which works even if it is frozen."
)


def _only_local(target: Target, verb: str) -> Home:
    if target.url:
        raise click.UsageError(
            f"Only the daemon's own machine can {verb}. Leave out --url and TURNKEEPER_URL."
        )
    return Home.find()


@click.group()
def daemon() -> None:
    """Start, stop, reload or check the daemon."""


def _show_start(started: bool, as_json: bool) -> None:
    with Target().connect(start=False) as client:
        info = client.call(m.DaemonInfo())
    text = f"{'Started' if started else 'Already running'}: pid {info['pid']}, at {info['url']}."
    show_result(as_json, {"running": True, **info}, text)


def _stop(target: Target, request: m.DaemonStop | m.DaemonRestart, force: bool) -> int | None:
    """Have the daemon exit, and wait until it has. Returns its pid, or None if it was not running."""
    drain = request.drain
    if force:
        from ..connect.force_stop import force_stop

        if drain:
            raise click.UsageError("Give --drain or --force, not both.")
        home = _only_local(target, "force it to stop")
        return force_stop(home, for_a_successor=isinstance(request, m.DaemonRestart))
    if (client := target.connect_if_running()) is None:
        return None
    with client:
        info = client.call(m.DaemonInfo())
        pid = info["pid"]
        process = None if target.url else daemon_process(Home.find())
        if drain:
            notes = {"running": "", "waiting": ", which waits for you: see `turnkeeper approvals`"}
            for state, note in notes.items():
                for session in sessions(client, state=state):
                    hint(f"Waiting for {session['sessionId']}{note}.")
        with unless_unreachable():
            client.call(request)
            client.next_change()  # Nothing is watched, so this blocks until the daemon hangs up.
    pause = pauses(home := Home.find())
    while not target.url and is_running(home) and daemon_process(home) == process:
        pause()
    return pid


@daemon.command()
@click.option("--after", type=click.Choice(["crash", "restart"]), hidden=True)
@json_option
@pass_target_or_run_there
def start(target: Target, after: str | None, as_json: bool) -> None:
    """Start the daemon in the background, unless it is running."""
    if after:
        from ...system.restarter import may_follow_crash

        if after == "restart" or may_follow_crash(Home.find()):
            start_daemon(Home.find())
    else:
        _show_start(start_daemon(_only_local(target, "start it")), as_json)


@daemon.command()
@_drain_option
@_force_option
@json_option
@pass_target_or_run_there
def stop(target: Target, drain: bool, force: bool, as_json: bool) -> None:
    """Stop the daemon and its agents.

    Running turns end as interrupted, unless you give --drain. Queued prompts run at the next start.
    """
    pid = _stop(target, m.DaemonStop(drain), force)
    text = f"Stopped pid {pid}." if pid else "The daemon is not running."
    if not target.url and ((force and pid) or Home.find().holder_runs()):
        from ..connect.force_stop import sweep

        sweep(Home.find())
        text += "" if pid else " Stopped the agents that it had left running."
    show_result(as_json, {"running": False}, text)


@daemon.command()
@_drain_option
@_force_option
@json_option
@pass_target_or_run_there
def restart(target: Target, drain: bool, force: bool, as_json: bool) -> None:
    """Replace the daemon with a new one, as after an upgrade.

    Running turns go on. If the new version cannot take them over, they finish first.
    """
    from ....providers.process.table import marker_variable
    from .setup import checked_config

    home = _only_local(target, "restart it")
    checked_config(home.config, " The daemon was left as it is.")
    # An agent has none of the daemon's keys, so the next daemon must not get its environment.
    by_an_agent = home.state_folder.is_dir() and marker_variable(home.state_folder) in os.environ
    if not (drain or force) and is_running(home) and (version := incompatible_version(home)):
        cause = f"This version cannot take over the agents of {version}, so their turns must finish first."
        if by_an_agent:
            raise click.UsageError(f"{cause} This command runs in one of them. Run it from outside.")
        hint(f"{cause} --force interrupts them instead.")
        drain = True
    if by_an_agent and drain:
        raise click.UsageError("--drain would wait for the turn that this command runs in. Leave it out.")
    if _stop(target, m.DaemonRestart(drain, start=by_an_agent), force) and by_an_agent and not force:
        await_daemon(home)
    start_daemon(home)
    _show_start(True, as_json)


@daemon.command()
@json_option
@pass_target_or_run_there
def status(target: Target, as_json: bool) -> None:
    """Say whether the daemon is running. Exits with 3 if not."""
    if (client := target.connect_if_running()) is None:
        holders = waiting_holders(Home.find())
        lines = [f"A holder waits for it: {describe_holder(holder)}." for holder in holders]
        with ignore_broken_pipe():
            result = {"running": False, **({"holders": holders} if holders else {})}
            show_result(as_json, result, "The daemon is not running.", *map(Line, lines))
        sys.exit(UNREACHABLE)
    with client:
        info = client.call(m.DaemonInfo())
        if as_json:
            show_json({"running": True, **info})
            return
        states = client.call(m.SessionCount())["states"]
    facts = [
        ("State", "draining" if info["draining"] else "running"),
        ("Pid", str(info["pid"])),
        ("Address", info["url"]),
        ("Version", describe_version(info, local=not target.url)),
        *(("Holder", describe_holder(holder)) for holder in info["holders"]),
        ("Sessions", ", ".join(f"{number} {state}" for state, number in states.items()) or "none"),
    ]
    if not target.url:
        home = Home.find()
        facts += [
            ("Config", str(home.config)),
            ("Files", str(home.state_folder)),
            ("Log", _log(home, info["pid"])),
        ]
    show_facts(facts)


def _log(home: Home, pid: int) -> str:
    if systemd.runs(home, pid):
        return f"journalctl --user -u {systemd.SERVICE}"
    return str(home.log)


@daemon.command(hidden=True)
@click.option("--no-start", is_flag=True)
def stdio(no_start: bool) -> None:
    """Join stdin and stdout to the daemon's socket. `--host` runs this through ssh."""
    from ...stdio import join

    if not no_start:
        start_daemon(Home.find())
    if not join():
        raise Unreachable("The daemon is not running.")


@daemon.command()
@json_and_target
def reload(target: Target, as_json: bool) -> None:
    """Read config.toml again. If it is bad, the old settings stay."""
    if not (target.is_remote or is_running(Home.find())):
        raise Unreachable("The daemon is not running. It reads the config when it starts.")
    with target.connect(start=False) as client:
        result = client.call(m.DaemonReload())
    note = "A new address, certificate or kill_grace waits for `turnkeeper daemon restart`."
    show_result(as_json, result, f"Reloaded. {note}" if result["restartNeeded"] else "Reloaded.")


@click.command()
@click.option("--rotate", is_flag=True, help="Make a new one, and disconnect the clients that have the old.")
@json_option
@pass_target_or_run_there
def token(target: Target, rotate: bool, as_json: bool) -> None:
    """Print the token that clients need over TCP."""
    home = _only_local(target, "show or change its token")
    with target.connect() as client:
        text = client.call(m.DaemonRotateToken())["token"] if rotate else read_token(home.token)
    show_result(as_json, {"token": text}, text)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@json_and_target
def backup(target: Target, file: Path, as_json: bool) -> None:
    """Copy the journal of every session to FILE.

    The copy is consistent, and sessions go on meanwhile. To restore it, stop the daemon, move journal.db
    aside, and copy FILE in its place. With --host, FILE is on that machine.
    """
    _only_local(target, "back it up")
    with target.connect() as client:
        path = str(file.absolute())
        if target.host:
            path = (
                f"{client.call(m.DaemonDirectory(directory(target, str(file.parent))))['path']}/{file.name}"
            )
        result = client.call(m.DaemonBackup(path))
    show_result(as_json, result, f"Wrote {result['bytes'] / 1e6:,.1f} MB to {file}.")


@click.command()
@click.option("--detach", is_flag=True, hidden=True)
def serve(detach: bool) -> None:
    """Run the daemon in the foreground.

    Its files are in TURNKEEPER_HOME if that is set, and otherwise in the XDG folders.
    """
    from ... import startup  # `entry` usually calls this itself, so that the daemon does not hold click.

    startup.main(detach=detach)
