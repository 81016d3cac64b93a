"""`run`, `send`, `attach` and `retry`: talking to an agent."""

import sys
from typing import Any

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.convert import from_json
from ....protocol.errors import Refused
from ....protocol.job_text import progress
from ....protocol.jobs import Job
from ....protocol.text import JsonObject
from ....protocol.transcript import first_text
from ..args.completion import complete_branch
from ..args.defaults import WithDefaults
from ..args.environment import environment_fields, environment_for, own_environment
from ..args.lookup import complete_session, find, find_id, provider_option, session_argument
from ..args.new_session import (
    allow_options,
    approve_option,
    busy,
    chosen_provider,
    cwd_option,
    directory,
    located,
    title_option,
)
from ..args.options import json_and_target, pass_target
from ..attachment import Attachment
from ..connect.autostart import Target
from ..connect.feed import Feed, has_open_job, start_of_recent
from ..exit_status import time_limit
from ..render.display import display_for
from ..render.event_lines import steering_outcome
from ..terminal.text import Line, failure, hint, remark, show_result, warn
from .turn import Turn, turn_options

_EPILOG = (
    "Exit status: 0 completed, 1 failed or cut short, 2 usage, 3 no daemon, 4 a job's budget is used up, "
    "5 a job needs review, 124 timed out, 130 cancelled."
)
_OF_A_NEW_SESSION = ("provider", "cwd", "title", "worktree", "base", "branch", "delegate", "sandbox")
_AS_IN_THE_REQUEST = ("title", "approve", "delegate", "sandbox", "allow_hosts", "allow_ports")


@click.command(cls=WithDefaults, epilog=_EPILOG)
@provider_option("The agent to use. Default: the one that `turnkeeper providers` marks.")
@cwd_option
@title_option
@approve_option
@click.option("--worktree", metavar="NAME", help="Work in a new git worktree, on a new branch of this name.")
@click.option("--base", metavar="REF", help="Begin that branch here. Default: HEAD.")
@click.option(
    "--branch",
    metavar="NAME",
    shell_complete=complete_branch,
    help="Work in a new worktree, on this existing branch.",
)
@click.option("--delegate", is_flag=True, help="Give the agent tools to start and direct other agents.")
@click.option("--sandbox", is_flag=True, help="Confine the agent to a new worktree, and let it work unasked.")
@allow_options
@click.option("--session", hidden=True, shell_complete=complete_session)
@turn_options
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@pass_target
def run(target: Target, session: str | None, words: tuple[str, ...], **options: Any) -> None:
    """Start a session, and send it a prompt.

    With no PROMPT, it is read from stdin; with a last word of `-`, stdin is added to it. When piped,
    stdout holds only the answer. Ctrl-C stops the turn, a second Ctrl-C kills the agent, and Ctrl-D
    detaches.
    """
    if (options["allow_hosts"] or options["allow_ports"]) and not options["sandbox"]:
        raise click.UsageError("--allow-host and --allow-port go with --sandbox.")
    if session is not None:
        if any(options[name] for name in _OF_A_NEW_SESSION) or options["approve"] not in (None, "ask"):
            raise click.UsageError("--session continues a session, which takes only the options of `send`.")
        sys.exit(_send(target, session, Turn(target, words, options), "queue"))
    tree = _new_worktree(options)
    cwd, turn = directory(target, options["cwd"]), Turn(target, words, options)
    variables = environment_fields(environment_for(target), options)
    with target.connect() as client:
        turn.find_dependencies(client)
        request = m.SessionCreate(
            chosen_provider(client, options["provider"], variables["env"]),
            located(target, client, cwd),
            title_from=first_text(turn.prompt),
            config=turn.config(None),
            key=target.new_key(),
            worktree=tree,
            defer_if_crowded=options["detach"],
            for_job=turn.job,
            **{name: options[name] for name in _AS_IN_THE_REQUEST},
            **variables,
        )
        with busy(f"Starting {request.provider}"), time_limit(turn.timeout):
            created = target.insist(client, request)
        if tree or (request.sandbox and created["worktree"]):
            hint(f"Working in {created['cwd']}")
        try:
            turn_id = turn.start(client, created)
        except Refused:
            client.call(m.SessionDelete(created["sessionId"]))
            raise
        if options["detach"] and turn.job:
            _warn_of_approvals(target, client, created)
        sys.exit(turn.follow(client, created, turn_id, woken=True))


def _new_worktree(options: JsonObject) -> m.NewWorktree | None:
    name = options["branch"] if options["worktree"] is None else options["worktree"]
    if name is not None:
        return m.NewWorktree(name, options["base"], options["branch"])
    if options["base"] is not None:
        raise click.UsageError("--base goes with --worktree NAME.")
    if options["land"] and not options["sandbox"]:
        raise click.UsageError("--land goes with --worktree NAME or --sandbox.")
    return None


def _warn_of_approvals(target: Target, client: Client, session: JsonObject) -> None:
    """Nobody watches a detached job, so say now if the most everyday command would have it wait."""
    tried = m.RuleTest("git status", session["cwd"], session["provider"], session["approve"])
    if client.call(tried)["verdict"] == "ask":
        cause = "The job is likely to wait for approvals: even `git status` would need one."
        cure = "Leave --approve out." if "sandbox" in session else "With --sandbox, a job needs none."
        warn(f"{cause} {cure} `{target.program} approvals` shows them.")


@click.command(epilog=_EPILOG)
@click.option("--interrupt", is_flag=True, help="Stop the running turn, and go ahead of the queue.")
@click.option("--steer", is_flag=True, help="Give it to the running turn. If that fails, it goes next.")
@click.option("--refresh-env", is_flag=True, help="Give the session this shell's environment from now on.")
@click.option("--if-completed", is_flag=True, help="Send it only if the turn or job before it succeeds.")
@turn_options
@session_argument()
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@pass_target
def send(
    target: Target, name: str, interrupt: bool, steer: bool, words: tuple[str, ...], **options: Any
) -> None:
    """Send a session another prompt.

    It waits behind a turn that is running. The prompt and the keys are as for `run`.
    """
    if interrupt and options["if_completed"]:
        raise click.UsageError(
            "--if-completed waits for the turn that --interrupt would stop. Give one of them."
        )
    if steer and (interrupt or options["if_completed"]):
        raise click.UsageError("--steer cannot go with --interrupt or --if-completed. Give one of them.")
    turn = Turn(target, words, options)
    if steer and turn.job:
        raise click.UsageError("--steer adds to a turn, so it cannot go with the options that start a job.")
    sys.exit(_send(target, name, turn, "steer" if steer else "interrupt" if interrupt else "queue"))


def _change_environment(
    target: Target, client: Client, session: JsonObject, options: JsonObject
) -> JsonObject:
    """Carry out `--refresh-env`, `--env` and `--pass-env`. Returns the session as it then is."""
    session_id, refresh = session["sessionId"], options.get("refresh_env")
    if not (refresh or options["env"] or options["pass_env"]):
        return session
    fields = environment_fields(own_environment() if refresh else None, options)
    request = m.SessionSetEnvironment(session_id, **fields)
    if not client.call(request)["applied"]:
        raise failure(
            "The prompt was not sent: the agent cannot take the new environment while it has work or "
            f"processes running. Let those end, or run `{target.program} suspend {session_id}`. "
            "Then send again."
        )
    return dict(client.call(m.SessionGet(session_id)))


def _send(target: Target, name: str, turn: Turn, if_busy: str) -> int:
    with target.connect() as client:
        session = find(client, name)
        turn.find_dependencies(client)
        session = _change_environment(target, client, session, turn.options)
        if config := turn.config(session["configOptions"] or None):
            session = client.call(m.SessionConfigure(session["sessionId"], config))
        turn_id = turn.start(client, session, if_busy=if_busy)
        if turn.steered is not None and (turn.steered or session["turn"]):
            remark(steering_outcome(session, turn.steered))
        elif session["turn"]:
            doing = "Stopping" if if_busy == "interrupt" else "Queued behind"
            hint(f"{doing} the turn that is running.")
        return turn.follow(client, session, turn_id, woken=session["state"] == "suspended")


@click.command()
@session_argument()
@click.option("-a", "--all", "whole", is_flag=True, help="Show all of a long history. --json always does.")
@json_and_target
def attach(target: Target, name: str, whole: bool, as_json: bool) -> None:
    """Join a session: its latest history, then live, with a prompt line.

    Enter sends a prompt, and Alt-Enter adds a line to it. `/steer TEXT` gives the text to the running
    turn. Ctrl-C stops the turn, a second Ctrl-C kills the agent, and Ctrl-D detaches.
    """
    with target.connect() as client:
        session = find(client, name)
        display = display_for(session["sessionId"], as_json=as_json, transcript=True)
        if display.live:
            about = f"{session['sessionId']} · {session['provider']} · {session['cwd']} · Ctrl-D detaches"
            display.tell([Line(about, "dim")])
            if has_open_job(session):
                display.tell([Line(f"Job: {progress(from_json(session['job'], Job))}", "dim")])
        if after := 0 if whole or as_json else start_of_recent(client, session):
            rest = f"{target.program} logs {session['sessionId']}"
            display.tell([Line(f"{after:,} earlier events are left out. See them with: {rest}", "dim")])
        sys.exit(Attachment(Feed(target, client, session, after), display).follow())


@click.command()
@session_argument()
@json_and_target
def retry(target: Target, name: str, as_json: bool) -> None:
    """Start a session's last job again, and the jobs that failed behind it.

    Each gets its first prompt and its options again, with new budgets, and goes on from the files as
    they are. Prints the sessions' ids, and does not wait.
    """
    with target.connect() as client:
        result = client.call(m.JobRetry(find_id(client, name)))
    show_result(as_json, result, *(job["sessionId"] for job in result["jobs"]))
    for job in result["skipped"]:
        warn(f"The job of {job['sessionId']} was not started again. {job['message']}")
