"""What each method of `/rpc` does."""

import os
import platform
from typing import assert_never

from ....protocol import acp, limits
from ....protocol import methods as m
from ....protocol.convert import to_json
from ....protocol.errors import Reason, Refused
from ....protocol.text import JsonObject, dumps
from ....protocol.version import RPC_VERSION, VERSION
from ....providers.registry import describe_provider
from ... import config
from ...sessions.core.turns import no_such_turn
from ...sessions.describe import describe, listing, measured
from ...sessions.supervisor import Supervisor
from ...sessions.truncate import joined
from ...store.journal import Journal
from ...store.schema import MIGRATIONS
from ..control import DaemonControl
from .subscriptions import Subscriptions

_COUNTERS = ("eventsRecorded", "processesStarted", "noiseLines", "actorFailures")


async def call(
    request: m.Method, control: DaemonControl, subscriptions: Subscriptions, *, local: bool
) -> str:
    """The result, as JSON text.

    A command reaches its session's mailbox before this first waits. The exception is deleting a session
    that has a worktree, which first looks for unsaved work and notes the removal.
    """
    supervisor = control.supervisor
    result: object = {}
    match request:
        case m.DaemonInfo():
            result = _daemon_info(control)
        case m.DaemonRotateToken():
            if not local:
                # Or whoever had stolen the old token would be handed the new one.
                raise Refused(Reason.INVALID_PARAMS, "The token can be rotated only through control.sock.")
            result = {"token": control.rotate_token()}
        case m.DaemonReload():
            result = {"restartNeeded": control.reload()}
        case m.DaemonStop(drain):
            (control.draining if drain else control.stopping).set()
        case m.ProviderList():
            providers = [describe_provider(*entry) for entry in supervisor.resources.providers.items()]
            result = {"providers": providers, "default": control.default_provider()}
        case m.SessionCreate() | m.SessionFork():
            result = await _session(supervisor, await control.creator.create(request))
        case m.SessionGet(id):
            result = await _session(supervisor, id)
        case m.SessionList():
            result = await listing(supervisor, request)
        case m.SessionWatch():
            subscriptions.watch()
        case m.SessionSubscribe(id, after, abridge):
            result = {"lastSeq": subscriptions.subscribe(id, after, abridge)}
        case m.SessionUnsubscribe(id):
            subscriptions.unsubscribe(id)
        case m.SessionHistory():
            return _history(supervisor.resources.journal, request)
        case m.SessionEvent():
            result = _excerpt(supervisor.resources.journal, request)
        case m.SessionStderr(id):
            supervisor.resources.journal.require(id)
            tail = supervisor.resources.tails.get(id)
            result = {"text": (tail and tail.text()) or ""}
        case m.SessionConfigure(id) | m.SessionSuspend(id) | m.SessionArchive(id):
            await supervisor.ask(id, request).wait()
            result = await _session(supervisor, id)
        case m.SessionDelete():
            kept = await control.creator.delete(request)
            result = {"worktreeKept": kept} if kept else {}
        case m.SessionDiff(id):
            profile = supervisor.state(id).profile
            diff, truncated = await supervisor.worktrees.diff(
                profile.cwd, profile.worktree.base if profile.worktree else None
            )
            result = {"diff": diff, "truncated": truncated}
        case m.TurnStart(id):
            result = {"turnId": await supervisor.ask(id, request).wait()}
        case m.TurnCancel(id):
            answer = await supervisor.ask(id, request).wait()
            turn_ids = answer if isinstance(answer, list) else []
            for turn_id in turn_ids:
                await supervisor.turn_ended(id, turn_id)
            result = {"turnIds": turn_ids}
        case m.TurnPrompt(id, turn_id):
            supervisor.resources.journal.require(id)
            if not supervisor.resources.journal.has(id, "turn.queued", turn_id):
                raise no_such_turn(turn_id)
            result = {"prompt": supervisor.resources.journal.prompt(id, turn_id)}
        case m.TurnWait(id, turn_id):
            result = (await supervisor.turn_ended(id, turn_id)).to_json()
        case m.ApprovalAnswer(id) | m.QuestionAnswer(id):
            result = {"duplicate": await supervisor.ask(id, request).wait()}
        case m.ConsoleLink():
            result = control.access.console_link()
        case m.ConsoleList():
            result = {"browsers": control.access.browsers.describe()}
        case m.ConsoleRevoke(browser_id):
            result = {"browserIds": control.access.browsers.revoke(browser_id)}
            control.change_access(control.access)
        case m.ConsoleRender(markdown):
            result = {"html": await control.renderer.render(markdown)}
        case _:
            assert_never(request)
    return dumps(result)


async def _session(supervisor: Supervisor, session_id: str) -> JsonObject:
    (session,) = await measured(supervisor, [describe(supervisor, session_id)])
    return session


def _history(journal: Journal, request: m.SessionHistory) -> str:
    last = journal.last_seq(request.session_id)
    page = journal.page(
        request.session_id,
        after=request.after or 0,
        before=last + 1 if request.before is None else request.before,
        limit=request.limit,
        backwards=request.after is None and request.before is not None,
    )
    return f'{{"events":[{joined(page, abridge=request.abridge)}],"more":{dumps(page.more)}}}'


def _excerpt(journal: Journal, request: m.SessionEvent) -> JsonObject:
    last = journal.last_seq(request.session_id)
    if (part := journal.excerpt(request.session_id, request.seq, request.offset)) is None:
        raise Refused(Reason.NOT_FOUND, f"There is no event {request.seq}; the session's last is {last}.")
    return {"text": part[0], "next": part[1]}


def _daemon_info(control: DaemonControl) -> JsonObject:
    supervisor, resources = control.supervisor, control.supervisor.resources
    return {
        "pid": os.getpid(),
        "url": control.access.url,
        "draining": control.draining.is_set(),
        "configChanged": config.has_changed(control.home, control.settings),
        "versions": {
            "turnkeeper": VERSION,
            "rpc": RPC_VERSION,
            "acp": acp.VERSION,
            "journal": len(MIGRATIONS),
            "python": platform.python_version(),
        },
        "limits": {
            "clientMessageBytes": limits.CLIENT_MESSAGE_BYTES,
            "agentLineBytes": limits.AGENT_LINE_BYTES,
            "jsonDepth": limits.JSON_DEPTH,
            "jsonValues": limits.JSON_VALUES,
            "connections": limits.CONNECTIONS,
            "queuedPrompts": limits.QUEUED_PROMPTS,
            "requestsInFlight": limits.REQUESTS_IN_FLIGHT,
            "nameCharacters": limits.NAME_CHARACTERS,
            "diffBytes": limits.DIFF_BYTES,
            "renderCharacters": limits.RENDER_CHARACTERS,
            "pageBytes": limits.PAGE_BYTES,
            "handshakeSeconds": limits.HANDSHAKE_SECONDS,
            "heartbeat": control.settings.server.heartbeat,
            **to_json(resources.supervision),
        },
        "counters": {
            "sessionsAwake": supervisor.awake,
            "connections": control.connections.total(),
            **{name: resources.counters[name] for name in _COUNTERS},
        },
    }
