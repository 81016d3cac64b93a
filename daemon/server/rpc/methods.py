"""Turns each method of `/rpc` into a call, and encodes the result."""

from pathlib import Path
from typing import assert_never

from ....protocol import methods as m
from ....protocol.convert import to_json
from ....protocol.errors import Reason, Refused
from ....protocol.text import JsonObject, dumps
from ....providers.registry import describe_provider
from ...sessions.api import Sessions, page_as_json
from ..control import DaemonControl
from .subscriptions import Subscriptions


async def call(request: m.Method, control: DaemonControl, subscriptions: Subscriptions, local: bool) -> str:
    """Returns the result as JSON text. `local` says whether the client came through the Unix socket."""
    sessions = control.sessions
    result: object = {}
    match request:
        case m.DaemonInfo():
            result = control.info()
        case m.DaemonRotateToken():
            if not local:
                # Otherwise whoever had stolen the old token would be handed the new one.
                raise Refused(Reason.INVALID_PARAMS, "The token can be rotated only through control.sock.")
            result = {"token": control.rotate_token()}
        case m.DaemonReload():
            result = {"restartNeeded": control.reload()}
        case m.DaemonStop(drain):
            control.end("stop", drain=drain)
        case m.DaemonRestart(drain, start):
            control.end("restart" if start else "leave", drain=drain)
        case m.DaemonBackup(path):
            result = {"path": path, "bytes": await control.back_up(Path(path))}
        case m.DaemonDisk():
            result = await control.tidy.survey()
        case m.ProviderList(env):
            providers = [describe_provider(*entry) for entry in sessions.providers(env).items()]
            result = {"providers": providers, "default": control.default_provider(env)}
        case m.ProviderConversations():
            result = await control.imports.conversations(request)
        case m.SessionCreate(agent_session_id=str(id)):
            result = await _session(sessions, await control.imports.create(request, id))
        case m.SessionCreate() | m.SessionFork():
            result = await _session(sessions, await sessions.create(request))
        case m.SessionGet(id):
            result = await _session(sessions, id)
        case m.SessionList():
            found, cursor = await sessions.listing(request)
            result = {"sessions": list(map(to_json, await sessions.measured(found))), "cursor": cursor}
        case m.SessionCount():
            result = {"states": sessions.count()}
        case m.SessionSearch():
            result = await control.search.find(request)
        case m.SessionUnlanded():
            result = await control.changes.unlanded(request)
        case m.SessionProcesses(id):
            result = {"processes": list(map(to_json, await sessions.processes(id)))}
        case m.SessionWatch():
            subscriptions.watch()
        case m.SessionSubscribe():
            result = {"lastSeq": subscriptions.subscribe(request)}
        case m.SessionUnsubscribe(id):
            subscriptions.unsubscribe(id)
        case m.SessionHistory(abridge=abridge):
            page = sessions.history(request)
            return f'{{"events":{page_as_json(page, abridge=abridge)},"more":{dumps(page.more)}}}'
        case m.SessionEvent():
            text, rest = sessions.excerpt(request)
            result = {"text": text, "next": rest}
        case m.SessionStderr(id):
            result = {"text": await sessions.stderr(id)}
        case m.SessionConfigure(id) | m.SessionRename(id) | m.SessionSuspend(id) | m.SessionArchive(id):
            await sessions.change(request)
            result = await _session(sessions, id)
        case m.SessionEnvironment(id):
            result = sessions.describe_environment(id)
        case m.SessionSetEnvironment():
            result = {"applied": await sessions.set_environment(request)}
        case m.SessionHandOver(id):
            await sessions.hand_over(request)
            result = await _session(sessions, id)
        case m.SessionDelete():
            async with control.search.updates.deleting():
                result = {"worktreeKept": kept} if (kept := await sessions.delete(request)) else {}
        case m.SessionPrune():
            result = await control.tidy.prune(request)
        case m.SessionDiff():
            result = await control.changes.diff(request)
        case m.SessionChanges():
            result = await control.changes.files(request)
        case m.SessionCheckpoints():
            result = await control.changes.checkpoints(request)
        case m.SessionUndo() | m.SessionRedo():
            result = await control.changes.undo(request)
        case m.SessionLand():
            result = await control.changes.land(request)
        case m.TurnStart():
            turn_id, steered = await sessions.start_or_steer(request)
            result = {"turnId": turn_id, **({"steered": steered} if request.if_busy == "steer" else {})}
        case m.TurnCancel():
            turn_ids, job_id = await control.jobs.cancel_turns(request)
            result = {"turnIds": turn_ids, **({"jobId": job_id} if job_id else {})}
        case m.TurnPrompt():
            queued = sessions.prompt(request)
            result = {"prompt": queued.prompt, **({"key": queued.key} if queued.key else {})}
        case m.TurnWait():
            result = (await sessions.wait(request)).to_json()
        case m.JobStart():
            result = {"jobId": await control.jobs.start(request)}
        case m.JobWait():
            result = (await control.jobs.wait(request)).to_json()
        case m.JobCancel():
            result = (await control.jobs.cancel(request)).to_json()
        case m.ApprovalAnswer() | m.QuestionAnswer():
            result = {"duplicate": await sessions.answer(request)}
        case m.RuleTest():
            verdict = await sessions.rules.test(request)
            result = {"verdict": verdict.action, "why": verdict.why, "by": verdict.by}
        case m.RuleSave():
            result = await sessions.rules.save(request)
        case m.RequestCancel():
            pass  # The connection, which knows its requests, has done it.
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


async def _session(sessions: Sessions, session_id: str) -> JsonObject:
    return to_json(*await sessions.measured([sessions.get(session_id)]))
