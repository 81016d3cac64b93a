"""The commands that act on sessions, and `wait`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from ....protocol import acp, events
from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.errors import Busy, NotFound, Refused, StorageError, UnsavedWork
from ....protocol.text import JsonObject
from ..args.lookup import find, find_id, provider_option, session_argument
from ..args.new_session import LEVELS, allow_options, busy, config_for
from ..args.options import assignments, json_and_target, timeout_option
from ..connect.autostart import Target
from ..connect.feed import has_open_job, last_ending, open_requests, require_recording
from ..exit_status import CANCELLED, FAILED, error_lines, status_of, status_of_job, time_limit
from ..render import asking
from ..render.event_lines import lines_for
from ..render.session_rows import sandbox_reach
from ..terminal.tables import show_table
from ..terminal.text import hint, ignore_broken_pipe, remark, show, show_json, show_result, warn
from .prune import in_trash


def _for_each(
    target: Target, names: tuple[str, ...], as_json: bool, act: Callable[[Client, str], JsonObject]
) -> None:
    """Apply `act` to each session, going on after a failure. Print the id of each that succeeds."""
    results = []
    with target.connect() as client:
        for name in names:
            try:
                results.append({"sessionId": (id := find_id(client, name)), **act(client, id)})
            except Refused as refusal:
                remark(*error_lines(f"{name}: {refusal}" if names[1:] else str(refusal)))
            else:
                if not as_json:
                    with ignore_broken_pipe():
                        show(id)
    if as_json:
        with ignore_broken_pipe():
            show_json(results)
    sys.exit(FAILED if len(results) < len(names) else 0)


@click.command()
@session_argument(many=True)
@click.option("-a", "--all", "queued", is_flag=True, help="Drop the session's queued prompts too.")
@click.option("-f", "--force", is_flag=True, help="Kill the agent at once, with all that it started.")
@json_and_target
def cancel(target: Target, names: tuple[str, ...], queued: bool, force: bool, as_json: bool) -> None:
    """Stop a session's running turn, and its job.

    Returns when the turn has ended, which it does within the grace window.
    """

    def act(client: Client, id: str) -> JsonObject:
        result = client.call(m.TurnCancel(id, all=queued, force=force))
        if not result["turnIds"] and not result.get("jobId") and not force:
            hint(f"Session {id} has no turn running. Any work that its agent began is told to stop.")
        return {**result}

    _for_each(target, names, as_json, act)


def _changing(name: str, change: Callable[[str], m.SessionChange], text: str) -> click.Command:
    @click.command(name, help=text)
    @session_argument(many=True)
    @json_and_target
    def command(target: Target, names: tuple[str, ...], as_json: bool) -> None:
        _for_each(target, names, as_json, lambda client, id: client.call(change(id)))

    return command


suspend = _changing("suspend", m.SessionSuspend, "Free an idle agent's memory. The next prompt resumes it.")
archive = _changing("archive", m.SessionArchive, "Stop a session and put it away, with its history.")
unarchive = _changing("unarchive", m.SessionUnarchive, "Bring an archived session back.")


@click.command()
@session_argument()
@click.argument("words", metavar="TITLE", nargs=-1, required=True)
@json_and_target
def rename(target: Target, name: str, words: tuple[str, ...], as_json: bool) -> None:
    """Give a session another title.

    With an empty TITLE, the agent's own title shows again.
    """
    with target.connect() as client:
        session = client.call(m.SessionRename(find_id(client, name), " ".join(words)))
    show_result(as_json, session, session["sessionId"])


def _is_working(client: Client, id: str) -> bool:
    try:
        return bool(client.call(m.SessionGet(id))["working"])
    except StorageError:
        return False  # The session's record is damaged, so it cannot be running a turn.


@click.command()
@session_argument(many=True)
@click.option("-f", "--force", is_flag=True, help="Even if a turn is running, or its worktree holds work.")
@json_and_target
def rm(target: Target, names: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Delete a session, with its history and its worktree."""

    def act(client: Client, id: str) -> JsonObject:
        running = not force and _is_working(client, id)
        try:
            if running:
                if client.call(m.SessionGet(id))["worktree"]:
                    client.call(m.SessionDelete(id, dry_run=True))
                raise Busy("A turn is running, or a job is open. Cancel it first, or use --force.")
            result = client.call(m.SessionDelete(id, force))
        except UnsavedWork as refusal:
            advice = f"`turnkeeper diff {id}` shows it, and `turnkeeper rm --force {id}` destroys it."
            raise UnsavedWork(f"{'A turn is running. ' * running}{refusal}\n{advice}") from None
        if trash := result.get("trash"):
            warn(in_trash(trash))
        if kept := result.get("worktreeKept"):
            warn(f"The worktree {kept} was kept.")
        return {"deleted": True, **result}

    _for_each(target, names, as_json, act)


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@click.command("set")
@session_argument()
@click.argument("words", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--approve", type=LEVELS, help="Change what is allowed without asking, for open approvals too.")
@allow_options
@provider_option("Hand the session over to this agent, which gets a digest of it.")
@json_and_target
def set_options(
    target: Target,
    name: str,
    words: tuple[str, ...],
    approve: m.Approve | None,
    provider: str | None,
    as_json: bool,
    **allowed: Any,
) -> None:
    """Show or change a session's options, such as its model.

    NAME= with no value forgets the choice, so that the agent's next process uses its default.
    """
    given = assignments(words)
    with target.connect() as client:
        session = find(client, name)
        if widens := any(allowed.values()):
            session = client.call(m.SessionAllow(session["sessionId"], **allowed))
        if provider is not None:
            with busy(f"Starting {provider}"):
                session = client.call(m.SessionHandOver(session["sessionId"], provider))
            hint(f"The session's provider is {session['provider']}.")
        if (config := config_for(given, session["configOptions"])) or approve:
            session = client.call(m.SessionConfigure(session["sessionId"], config, approve))
    if as_json:
        show_json(session["configOptions"])
    elif widens and not (approve or config):
        show(f"Sandbox: {sandbox_reach(session['sandbox'])}.")
    elif approve and not config:
        show(f"The session's level is now `{session['approve']}`.")
    elif offered := session["configOptions"]:
        rows = [
            [o["id"], _as_text(o.get("currentValue")), ", ".join(map(_as_text, acp.choices(o)))]
            for o in offered
        ]
        show_table(["OPTION", "VALUE", "CHOICES"], rows)
    else:
        hint("This session's agent offers no options.")


def _wait(target: Target, client: Client, left: dict[str, int], endings: JsonObject, seen: set[str]) -> None:
    """Wait until `left` is empty. It maps each session that still has work to its last known seq.

    `seen` gathers the ids of the approvals, questions and jobs that were open meanwhile.
    """
    client.call(m.SessionWatch())
    unseen = [client.call(m.SessionGet(id)) for id in left]
    while left:
        session = unseen.pop() if unseen else client.next_change()
        if not session or (id := session["sessionId"]) not in left:
            continue
        if session.get("deleted"):
            raise NotFound(f"Session {id} has been deleted.")
        if session["lastSeq"] < left[id]:
            continue
        require_recording(session)
        left[id] = session["lastSeq"]
        for request in open_requests(client, session):
            if events.id_of(request) not in seen:
                seen.add(events.id_of(request))
                remark(*asking.request_lines(request), *asking.how_to_answer(request, target.program))
        job = session.get("job")
        if has_open_job(session):
            seen.add(session["job"]["jobId"])
        elif not session["working"]:
            endings[id] = last_ending(client, session)
            # Neither a prompt that ran after a job nor a landing that is undone makes up for its failure.
            is_undone = (endings[id] or {}).get("outcome") == "taken_back"
            if job and job["outcome"] != "done" and (job["jobId"] in seen or is_undone):
                endings[id] = client.call(m.JobWait(id, job["jobId"]))
            del left[id]


@click.command()
@session_argument(many=True)
@timeout_option("Give up after this long, and leave the turns running.")
@json_and_target
def wait(target: Target, names: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait until sessions have run all their prompts and their jobs.

    Prints how each one's last turn or job ended. Exits as `run` would for the first that did not succeed.
    """
    with target.connect() as client:
        endings: JsonObject = dict.fromkeys(find_id(client, name) for name in names)
        with time_limit(timeout):
            target.persist(client, partial(_wait, target, client, dict.fromkeys(endings, 0), endings, set()))
    results = [{"sessionId": id, **(ended or {"outcome": None})} for id, ended in endings.items()]
    with ignore_broken_pipe():
        show_result(as_json, results, *(f"{r['sessionId']} {r['outcome'] or 'no turns'}" for r in results))
    statuses = []
    for body in (events.Event.from_json(ended).body for ended in endings.values() if ended):
        if isinstance(body, events.TurnEnded):
            statuses.append(status_of(body))
        elif isinstance(body, events.JobEnded):
            statuses.append(status_of_job(body))
        else:
            continue  # A person has landed the work since.
        if statuses[-1] not in (0, CANCELLED) or (isinstance(body, events.JobEnded) and body.unguarded):
            remark(*lines_for(body))
    sys.exit(next(filter(None, statuses), 0))
