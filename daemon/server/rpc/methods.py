"""Turns each method of `/rpc` into a call, and encodes the result."""

from pathlib import Path
from typing import Any

from ....protocol import methods as m
from ....protocol.convert import Json, to_json
from ....protocol.errors import Invalid
from ....protocol.text import dumps
from ....providers.registry import describe_provider
from ...changes.comparisons import checkpoints, diff, files
from ...changes.land import land, undo_landing
from ...changes.undo import undo_or_redo
from ...changes.unlanded import unlanded
from ...defaults import in_force, load_defaults
from ...jobs.report import report
from ...sessions.api import Sessions, checked_directory, page_as_json
from ..control import DaemonControl
from .subscriptions import Subscriptions


async def call(
    request: m.Method[Any], control: DaemonControl, subscriptions: Subscriptions, local: bool
) -> str:
    """Returns the result as JSON text. `local` says whether the client came through the Unix socket."""
    sessions = control.sessions
    match request:
        case m.DaemonInfo():
            return request.encode_result(control.info())
        case m.DaemonRotateToken():
            if not local:
                # Otherwise whoever had stolen the old token would be handed the new one.
                raise Invalid("The token can be rotated only through control.sock.")
            return request.encode_result({"token": control.rotate_token()})
        case m.DaemonReload():
            return request.encode_result({"restartNeeded": control.reload()})
        case m.DaemonStop(drain):
            control.end("stop", drain=drain)
        case m.DaemonRestart(drain, start):
            control.end("restart" if start else "leave", drain=drain)
        case m.DaemonDirectory(path):
            return request.encode_result({"path": checked_directory(path)})
        case m.DaemonBackup(path):
            return request.encode_result({"path": path, "bytes": await control.back_up(Path(path))})
        case m.DaemonDisk():
            return request.encode_result(await control.tidy.survey())
        case m.UsageGet():
            return request.encode_result(await control.usage(request))
        case m.ProviderList(env):
            providers = [describe_provider(*entry) for entry in sessions.environments.providers(env).items()]
            return request.encode_result({"providers": providers, "default": control.default_provider(env)})
        case m.ProviderConversations():
            return request.encode_result(await control.imports.conversations(request))
        case m.SessionCreate(agent_session_id=str(id)):
            return request.encode_result(await _session(sessions, await control.imports.create(request, id)))
        case m.SessionCreate(for_job=job) if job:
            return request.encode_result(
                await _session(sessions, await control.jobs.create_session(request, job))
            )
        case m.SessionCreate() | m.SessionFork():
            return request.encode_result(await _session(sessions, await sessions.create(request)))
        case m.SessionGet(id):
            return request.encode_result(await _session(sessions, id))
        case m.SessionList():
            found, cursor = await sessions.describe.listing(request)
            return request.encode_result(
                {"sessions": list(map(to_json, await sessions.describe.measured(found))), "cursor": cursor}
            )
        case m.SessionCount():
            return request.encode_result({"states": sessions.describe.count()})
        case m.SessionSearch():
            return request.encode_result(await control.search.find(request))
        case m.SessionUnlanded():
            return request.encode_result(await unlanded(sessions, request))
        case m.SessionProcesses(id):
            return request.encode_result(
                {"processes": list(map(to_json, await sessions.describe.processes(id)))}
            )
        case m.SessionWatch():
            subscriptions.watch()
        case m.SessionSubscribe():
            return request.encode_result({"lastSeq": subscriptions.subscribe(request)})
        case m.SessionUnsubscribe(id):
            subscriptions.unsubscribe(id)
        case m.SessionHistory(abridge=abridge):
            page = sessions.events.page(request)
            return f'{{"events":{page_as_json(page, abridge=abridge)},"more":{dumps(page.more)}}}'
        case m.SessionEvent():
            return request.encode_result(sessions.events.excerpt(request))
        case m.SessionStderr(id):
            return request.encode_result({"text": await sessions.describe.stderr(id)})
        case m.SessionChange(id):
            await sessions.change(request)
            return request.encode_result(await _session(sessions, id))
        case m.SessionEnvironment(id):
            return request.encode_result(sessions.environments.describe(id))
        case m.SessionPrepareCommand():
            return request.encode_result(await sessions.environments.prepare_command(request))
        case m.SessionSetEnvironment():
            return request.encode_result(await sessions.environments.change(request))
        case m.SessionHandOver(id):
            await control.jobs.hand_over(request)
            return request.encode_result(await _session(sessions, id))
        case m.SessionDelete():
            return request.encode_result(await control.delete_session(request))
        case m.SessionPrune():
            return request.encode_result(await control.tidy.prune(request))
        case m.SessionDiff():
            return request.encode_result(await diff(sessions, request))
        case m.SessionChanges():
            return request.encode_result(await files(sessions, request))
        case m.SessionCheckpoints():
            return request.encode_result(await checkpoints(sessions, request))
        case m.SessionUndo() | m.SessionRedo():
            return request.encode_result(await undo_or_redo(sessions, request))
        case m.SessionLand():
            return request.encode_result(await land(sessions, request))
        case m.SessionUndoLanding():
            return request.encode_result(await undo_landing(sessions, request))
        case m.TurnStart():
            turn_id, steered = await sessions.start_turn(request)
            if request.if_busy == "steer":
                return request.encode_result({"turnId": turn_id, "steered": steered})
            return request.encode_result({"turnId": turn_id})
        case m.TurnCancel():
            ids, job_id = await control.jobs.cancel_turns(request)
            return request.encode_result({"turnIds": ids, "jobId": job_id} if job_id else {"turnIds": ids})
        case m.TurnPrompt(id, turn_id):
            return request.encode_result(to_json(sessions.events.queued(id, turn_id)))
        case m.TurnWait(id, turn_id):
            return request.encode_result((await sessions.events.ending(id, turn_id)).to_json())
        case m.JobStart():
            return request.encode_result({"jobId": await control.jobs.start(request)})
        case m.JobRetry():
            return request.encode_result(await control.jobs.retry(request))
        case m.JobRepair():
            return request.encode_result(await control.jobs.repair(request))
        case m.JobReport():
            return request.encode_result(await report(sessions, request))
        case m.DefaultsGet(cwd, profile):
            return request.encode_result(in_force(load_defaults(control.home.config), cwd, profile))
        case m.JobWait():
            return request.encode_result((await control.jobs.wait(request)).to_json())
        case m.JobCancel():
            return request.encode_result((await control.jobs.cancel(request)).to_json())
        case m.ApprovalAnswer() | m.QuestionAnswer():
            return request.encode_result({"duplicate": await sessions.answer(request)})
        case m.RuleTest():
            verdict = await sessions.rules.test(request)
            return request.encode_result({"verdict": verdict.action, "why": verdict.why, "by": verdict.by})
        case m.RuleSave():
            return request.encode_result(await sessions.rules.save(request))
        case m.RequestCancel():
            pass  # The connection, which knows its requests, has done it.
        case m.ConsoleLink(port):
            control.access.tunnel_ports.update([port] if port else [])
            return request.encode_result(control.access.console_link())
        case m.ConsoleList():
            return request.encode_result({"browsers": control.access.browsers.describe()})
        case m.ConsoleRevoke(browser_id):
            revoked = control.access.browsers.revoke(browser_id)
            control.change_access(control.access)
            return request.encode_result({"browserIds": revoked})
        case m.ConsoleRender(markdown):
            return request.encode_result({"html": await control.renderer.render(markdown)})
        case _:
            raise NotImplementedError(request.method)
    return dumps(m.Nothing())


async def _session(sessions: Sessions, session_id: str) -> Json[m.Session]:
    return to_json(*await sessions.describe.measured([sessions.get(session_id)]))
