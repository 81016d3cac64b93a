"""What each method of `/rpc` does."""

import os
import platform
from typing import assert_never

from ...protocol import acp, limits
from ...protocol import methods as m
from ...protocol.convert import to_json
from ...protocol.errors import Reason, Refused
from ...protocol.text import JsonObject, dumps
from ...protocol.version import RPC_VERSION, VERSION
from ...providers.kinds import describe_provider
from .. import config
from ..journal import Journal
from ..schema import MIGRATIONS
from ..session.turns import no_such_turn
from ..supervisor import Supervisor
from .abridge import joined
from .feeds import Feeds
from .host import Host
from .views import describe, listing, measured

_COUNTERS = ("eventsRecorded", "processesStarted", "noiseLines", "actorFailures")


async def call(request: m.Method, host: Host, feeds: Feeds, *, local: bool) -> str:
    """The result, as JSON text.

    A command reaches its session's mailbox before this first waits. The exception is deleting a session
    that has a worktree, which first looks for unsaved work and notes the removal.
    """
    supervisor = host.supervisor
    result: object = {}
    match request:
        case m.DaemonInfo():
            result = _daemon_info(host)
        case m.DaemonRotateToken():
            if not local:
                # Or whoever had stolen the old token would be handed the new one.
                raise Refused(Reason.INVALID_PARAMS, "The token can be rotated only through control.sock.")
            result = {"token": host.rotate_token()}
        case m.DaemonReload():
            result = {"restartNeeded": host.reload()}
        case m.DaemonStop(drain):
            (host.draining if drain else host.stopping).set()
        case m.ProviderList():
            providers = [describe_provider(*entry) for entry in supervisor.world.providers.items()]
            result = {"providers": providers, "default": host.default_provider()}
        case m.SessionCreate() | m.SessionFork():
            result = await _session(supervisor, await host.creator.create(request))
        case m.SessionGet(id):
            result = await _session(supervisor, id)
        case m.SessionList():
            result = await listing(supervisor, request)
        case m.SessionWatch():
            feeds.watch()
        case m.SessionSubscribe(id, after, abridge):
            result = {"lastSeq": feeds.subscribe(id, after, abridge)}
        case m.SessionUnsubscribe(id):
            feeds.unsubscribe(id)
        case m.SessionHistory():
            return _history(supervisor.world.journal, request)
        case m.SessionEvent():
            result = _excerpt(supervisor.world.journal, request)
        case m.SessionStderr(id):
            supervisor.world.journal.require(id)
            tail = supervisor.world.tails.get(id)
            result = {"text": (tail and tail.text()) or ""}
        case m.SessionConfigure(id) | m.SessionSuspend(id) | m.SessionArchive(id):
            await supervisor.ask(id, request).wait()
            result = await _session(supervisor, id)
        case m.SessionDelete():
            kept = await host.creator.delete(request)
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
            supervisor.world.journal.require(id)
            if not supervisor.world.journal.has(id, "turn.queued", turn_id):
                raise no_such_turn(turn_id)
            result = {"prompt": supervisor.world.journal.prompt(id, turn_id)}
        case m.TurnWait(id, turn_id):
            result = (await supervisor.turn_ended(id, turn_id)).to_json()
        case m.ApprovalAnswer(id) | m.QuestionAnswer(id):
            result = {"duplicate": await supervisor.ask(id, request).wait()}
        case m.ConsoleLink():
            result = host.access.console_link()
        case m.ConsoleList():
            result = {"browsers": host.access.browsers.describe()}
        case m.ConsoleRevoke(browser_id):
            result = {"browserIds": host.access.browsers.revoke(browser_id)}
            host.change_access(host.access)
        case m.ConsoleRender(markdown):
            result = {"html": await host.renderer.render(markdown)}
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


def _daemon_info(host: Host) -> JsonObject:
    supervisor, world = host.supervisor, host.supervisor.world
    return {
        "pid": os.getpid(),
        "url": host.access.url,
        "draining": host.draining.is_set(),
        "configChanged": config.has_changed(host.home, host.settings),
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
            "heartbeat": host.settings.server.heartbeat,
            **to_json(world.supervision),
        },
        "counters": {
            "sessionsAwake": supervisor.awake,
            "connections": host.connections.total(),
            **{name: world.counters[name] for name in _COUNTERS},
        },
    }
