"""`exec`: running a command where, and as, a session's check runs."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from ....protocol import methods as m
from ....protocol.text import JsonObject, loads
from ..args.lookup import find_id, session_argument
from ..args.options import pass_target
from ..connect.autostart import Target
from ..exit_status import error_lines
from ..terminal.text import failure, remark, warn

#: A shell's statuses for a command that is not found, and for one that cannot be run.
_NOT_FOUND, _CANNOT_RUN = 127, 126


def _run_in_sandbox(launch: JsonObject) -> int:
    from ....providers.sandbox import foreground  # It loads Trio.

    ended = foreground.run(launch)
    if ended.evicted:
        warn("The command was killed, as the session's files are being changed or removed.")
    for host in ended.refused:
        warn(f"The sandbox refused {host}. `turnkeeper set ID --allow-host {host}` allows it.")
    return ended.status


@click.command("exec", context_settings={"allow_interspersed_args": False})
@session_argument()
@click.argument("argv", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--prepared", is_flag=True, hidden=True)
@pass_target
def exec_(target: Target, name: str, argv: tuple[str, ...], prepared: bool) -> None:
    """Run a command, or a shell, as a check would run in a session.

    It has the session's directory, variables, ports and sandbox, and its worktree's Python environment.
    The exit status is the command's.
    """
    if target.url:
        raise failure("`exec` cannot go through --url. Use --host, or log in to the daemon's machine.")
    if prepared:  # This is the far end of --host, and ID is the file's path in hexadecimal.
        _launch(Path(os.fsdecode(bytes.fromhex(name))))
    with target.connect() as client:
        id = find_id(client, name)
        request = m.SessionPrepareCommand(id, list(argv[1:] if argv[:1] == ("--",) else argv))
        file = Path(client.call(request)["file"])
    if target.host:
        from ....protocol import ssh

        terminal = "-t" if os.isatty(0) and os.isatty(1) else "-T"
        words = ["exec", "--prepared", os.fsencode(file).hex()]
        os.execvp("ssh", ssh.command(target.host, words, [terminal, "-oLogLevel=error"]))
    _launch(file)


def _launch(file: Path) -> NoReturn:
    launch = loads(file.read_text("utf-8"))
    file.unlink()
    terminal = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
    if "confinement" in launch:
        sys.exit(_run_in_sandbox(launch | {"env": launch["env"] | terminal}))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(launch["cwd"])
        os.execvpe(launch["argv"][0], launch["argv"], launch["env"] | terminal | {"PWD": launch["cwd"]})
    except OSError as exc:
        remark(*error_lines(f"Cannot run `{launch['argv'][0]}` in {launch['cwd']}: {exc.strerror}.", None))
        sys.exit(_NOT_FOUND if isinstance(exc, FileNotFoundError) else _CANNOT_RUN)
