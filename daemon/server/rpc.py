"""What each method of `/rpc` does."""

import os
import platform
from typing import assert_never

from ...protocol import acp, limits
from ...protocol import methods as m
from ...protocol.text import JsonObject, dumps
from ...protocol.version import RPC_VERSION, VERSION
from ...providers.command import CannotStart, locate
from ...providers.interface import Provider
from ..journal import SCHEMA_VERSION, Journal
from ..supervisor import Supervisor
from .feeds import Feeds
from .views import describe, listing, measured

_COUNTERS = ("eventsRecorded", "processesStarted", "noiseLines", "actorFailures")


async def call(request: m.Method, supervisor: Supervisor, feeds: Feeds) -> str:
    """The result, as JSON text. A command reaches its session's mailbox before this first waits."""
    result: object = {}
    match request:
        case m.DaemonInfo():
            result = _daemon_info(supervisor)
        case m.ProviderList():
            result = {
                "providers": [describe_provider(*entry) for entry in supervisor.world.providers.items()]
            }
        case m.SessionCreate():
            result = await _session(supervisor, await supervisor.create(request))
        case m.SessionGet(id):
            result = await _session(supervisor, id)
        case m.SessionList():
            result = await listing(supervisor, request)
        case m.SessionWatch():
            feeds.watch()
        case m.SessionSubscribe(id, after):
            result = {"lastSeq": feeds.subscribe(id, after)}
        case m.SessionUnsubscribe(id):
            feeds.unsubscribe(id)
        case m.SessionHistory():
            return _history(supervisor.world.journal, request)
        case m.SessionConfigure(id) | m.SessionSuspend(id) | m.SessionArchive(id):
            await supervisor.ask(id, request).wait()
            result = await _session(supervisor, id)
        case m.SessionDelete(id):
            await supervisor.ask(id, request).wait()
        case m.TurnStart(id):
            result = {"turnId": await supervisor.ask(id, request).wait()}
        case m.TurnCancel(id):
            answer = await supervisor.ask(id, request).wait()
            turn_ids = answer if isinstance(answer, list) else []
            for turn_id in turn_ids:
                await supervisor.turn_ended(id, turn_id)
            result = {"turnIds": turn_ids}
        case m.TurnWait(id, turn_id):
            result = (await supervisor.turn_ended(id, turn_id)).to_json()
        case m.ApprovalAnswer(id):
            result = {"duplicate": await supervisor.ask(id, request).wait()}
        case _:
            assert_never(request)
    return dumps(result)


async def _session(supervisor: Supervisor, session_id: str) -> JsonObject:
    (session,) = await measured([describe(supervisor, session_id)])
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
    return f'{{"events":[{",".join(page.bodies)}],"more":{dumps(page.more)}}}'


def describe_provider(name: str, provider: Provider) -> JsonObject:
    reason = None
    try:
        locate(provider.command)
    except CannotStart as exc:
        reason = str(exc)
    return {
        "name": name,
        "kind": provider.kind,
        "description": provider.description,
        "available": reason is None,
        "reason": reason,
    }


def _daemon_info(supervisor: Supervisor) -> JsonObject:
    world = supervisor.world
    return {
        "pid": os.getpid(),
        "versions": {
            "turnkeeper": VERSION,
            "rpc": RPC_VERSION,
            "acp": acp.VERSION,
            "journal": SCHEMA_VERSION,
            "python": platform.python_version(),
        },
        "limits": {
            "clientMessageBytes": limits.CLIENT_MESSAGE_BYTES,
            "agentLineBytes": limits.AGENT_LINE_BYTES,
            "jsonDepth": limits.JSON_DEPTH,
            "queuedPrompts": limits.QUEUED_PROMPTS,
            "requestsInFlight": limits.REQUESTS_IN_FLIGHT,
            "nameCharacters": limits.NAME_CHARACTERS,
            "pageBytes": limits.PAGE_BYTES,
            "handshakeSeconds": limits.HANDSHAKE_SECONDS,
            "cancelGrace": world.supervision.cancel_grace,
            "killGrace": world.supervision.kill_grace,
            "startTimeout": world.supervision.start_timeout,
        },
        "counters": {"sessionsAwake": supervisor.awake, **{name: world.counters[name] for name in _COUNTERS}},
    }
