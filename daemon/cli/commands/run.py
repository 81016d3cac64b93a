"""`run`, `send` and `attach`: talking to an agent."""

import math
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from ....protocol import methods as m
from ....protocol.client import Client, Unreachable
from ....protocol.errors import Refused
from ....protocol.text import JsonObject, clip
from ..args.environment import environment_fields, environment_for, environment_options, own_environment
from ..args.lookup import complete_session, find, provider_option, session_argument
from ..args.new_session import (
    approve_option,
    busy,
    checked_request,
    chosen_provider,
    cwd_option,
    directory,
    title_option,
)
from ..args.options import F, json_option, pass_target, timeout_option
from ..args.prompts import read_prompt
from ..connect.autostart import Target
from ..connect.feed import Feed, start_of_recent
from ..exit_status import time_limit
from ..follower import Attachment, TurnFollower
from ..render.display import display_for
from ..terminal.text import Line, failure, one_line, remark, show_result

_EPILOG = "Exit status: 0 completed, 1 failed, 2 usage, 3 no daemon, 124 timed out, 130 cancelled."


def _turn_options(command: F) -> F:
    image = click.Path(exists=True, dir_okay=False, path_type=Path)
    for add in [
        json_option,
        environment_options,
        timeout_option("Stop the turn after this long."),
        click.option(
            "-d", "--detach", is_flag=True, help="Print the session's id, and leave the turn running."
        ),
        click.option(
            "--image", "images", type=image, multiple=True, help="Attach an image. May be repeated."
        ),
        click.option(
            "--mode", metavar="NAME", help="Use this mode of the agent's from now on, such as plan."
        ),
        click.option("--model", metavar="NAME", help="Use this model from now on."),
    ]:
        command = add(command)
    return command


class _Turn:
    """One prompt from the command line, with the options that `run` and `send` share."""

    def __init__(self, target: Target, words: tuple[str, ...], options: dict[str, Any]) -> None:
        self._target = target
        self._detach, self._as_json, self.timeout = options["detach"], options["as_json"], options["timeout"]
        if self._detach and self.timeout:
            raise click.UsageError(
                "--timeout needs the command to stay. For detached turns, set `turn_timeout` in config.toml."
            )
        self.config = {name: options[name] for name in ("model", "mode") if options[name] is not None}
        self.options = options
        self.prompt = read_prompt(words, options["images"])
        self._deadline = time.monotonic() + (self.timeout or math.inf)

    def start(self, client: Client, session: JsonObject, *, interrupt: bool = False) -> str:
        request = m.TurnStart(
            session["sessionId"], self.prompt, if_busy="interrupt" if interrupt else "queue"
        )
        return str(client.call(request)["turnId"])

    def follow(self, client: Client, session: JsonObject, turn_id: str, *, woken: bool) -> int:
        session_id = session["sessionId"]
        if self._detach:
            show_result(self._as_json, {"sessionId": session_id, "turnId": turn_id}, session_id)
            return 0
        try:
            display = display_for(session_id, as_json=self._as_json, transcript=False)
        except KeyboardInterrupt:
            client.notify(m.TurnCancel(session_id, turn_id))
            raise
        with closing(Feed(self._target, client, session, session["lastSeq"])) as feed:
            follower = TurnFollower(feed, display, turn_id, self._deadline)
            status = follower.follow()
            if follower.ended:
                # An agent takes hundreds of megabytes, so suspend it if it was started for this turn.
                if woken:
                    with suppress(Unreachable):
                        feed.client.notify(m.SessionSuspend(session_id, spare_detached=True))
                remark(Line(f"Continue with: {self._target.program} send {session_id} PROMPT", "dim"))
        return status


def _title(prompt: list[JsonObject]) -> str | None:
    return clip(one_line(prompt[-1].get("text", "").strip()[:200].partition("\n")[0]), 60) or None


@click.command(epilog=_EPILOG)
@provider_option("The agent to use. Default: the one that `turnkeeper providers` marks.")
@cwd_option
@title_option
@approve_option
@click.option("--worktree", metavar="NAME", help="Work in a new git worktree, on a new branch of this name.")
@click.option("--base", metavar="REF", help="Begin that branch here. Default: HEAD.")
@click.option("--session", hidden=True, shell_complete=complete_session)
@_turn_options
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@pass_target
def run(
    target: Target,
    provider: str | None,
    cwd: str | None,
    title: str | None,
    approve: m.Approve,
    worktree: str | None,
    base: str | None,
    session: str | None,
    words: tuple[str, ...],
    **options: Any,
) -> None:
    """Start a session, and send it a prompt.

    With no PROMPT, it is read from stdin; with a last word of `-`, stdin is added to it. When piped,
    stdout holds only the answer. Ctrl-C stops the turn, a second Ctrl-C kills the agent, and Ctrl-D
    detaches.
    """
    if session is not None:
        if provider or cwd or title or worktree or base or approve != "ask":
            raise click.UsageError("--session continues a session, which takes only the options of `send`.")
        sys.exit(_send(target, session, _Turn(target, words, options), interrupt=False))
    if base is not None and worktree is None:
        raise click.UsageError("--base goes with --worktree NAME.")
    cwd, turn = directory(target, cwd), _Turn(target, words, options)
    with checked_request():
        variables = environment_fields(environment_for(target), options)
        tree = None if worktree is None else m.NewWorktree(worktree, base)
        request = m.SessionCreate(
            "", cwd, title or _title(turn.prompt), turn.config, approve=approve, worktree=tree, **variables
        )
    with target.connect() as client:
        request = evolve(request, provider=chosen_provider(client, provider, request.env))
        with busy(f"Starting {request.provider}"), time_limit(turn.timeout):
            created = client.call(request)
        if tree:
            remark(Line(f"Working in {created['cwd']}", "dim"))
        try:
            turn_id = turn.start(client, created)
        except Refused:
            client.call(m.SessionDelete(created["sessionId"]))
            raise
        sys.exit(turn.follow(client, created, turn_id, woken=True))


@click.command(epilog=_EPILOG)
@click.option("--interrupt", is_flag=True, help="Stop the running turn, and go ahead of the queue.")
@click.option("--refresh-env", is_flag=True, help="Give the session this shell's environment from now on.")
@_turn_options
@session_argument()
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@pass_target
def send(target: Target, name: str, interrupt: bool, words: tuple[str, ...], **options: Any) -> None:
    """Send a session another prompt.

    It waits behind a turn that is running. The prompt and the keys are as for `run`.
    """
    sys.exit(_send(target, name, _Turn(target, words, options), interrupt=interrupt))


def _change_environment(
    target: Target, client: Client, session: JsonObject, options: JsonObject
) -> JsonObject:
    """Carry out `--refresh-env`, `--env` and `--pass-env`. Returns the session as it then is."""
    session_id, refresh = session["sessionId"], options.get("refresh_env")
    if not (refresh or options["env"] or options["pass_env"]):
        return session
    with checked_request():
        fields = environment_fields(own_environment() if refresh else None, options)
        request = m.SessionSetEnvironment(session_id, **fields)
    if not client.call(request)["applied"]:
        raise failure(
            "The prompt was not sent: the agent cannot take the new environment while it has work or "
            f"processes running. Let those end, or run `{target.program} suspend {session_id}`. "
            "Then send again."
        )
    return dict(client.call(m.SessionGet(session_id)))


def _send(target: Target, name: str, turn: _Turn, *, interrupt: bool) -> int:
    with target.connect() as client:
        session = _change_environment(target, client, find(client, name), turn.options)
        if turn.config:
            session = client.call(m.SessionConfigure(session["sessionId"], turn.config))
        turn_id = turn.start(client, session, interrupt=interrupt)
        if session["turn"]:
            doing = "Stopping" if interrupt else "Queued behind"
            remark(Line(f"{doing} the turn that is running.", "dim"))
        return turn.follow(client, session, turn_id, woken=session["state"] == "suspended")


@click.command()
@session_argument()
@click.option("-a", "--all", "whole", is_flag=True, help="Show all of a long history. --json always does.")
@json_option
@pass_target
def attach(target: Target, name: str, whole: bool, as_json: bool) -> None:
    """Join a session: its latest history, then live, with a prompt line.

    Enter sends a prompt, and Alt-Enter adds a line to it. Ctrl-C stops the turn, a second Ctrl-C kills
    the agent, and Ctrl-D detaches.
    """
    with target.connect() as client:
        session = find(client, name)
        display = display_for(session["sessionId"], as_json=as_json, transcript=True)
        if display.live:
            about = f"{session['sessionId']} · {session['provider']} · {session['cwd']} · Ctrl-D detaches"
            display.tell([Line(about, "dim")])
        if after := 0 if whole or as_json else start_of_recent(client, session):
            rest = f"{target.program} logs {session['sessionId']}"
            display.tell([Line(f"{after:,} earlier events are left out. See them with: {rest}", "dim")])
        with closing(Feed(target, client, session, after)) as feed:
            sys.exit(Attachment(feed, display).follow())
