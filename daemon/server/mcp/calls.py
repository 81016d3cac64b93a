"""Turns each tool call into a call of `delegation` or `changes`, and words the result for a model."""

from attrs import field, frozen

from ....protocol import methods as m
from ....protocol.text import JsonObject, clip, dumps
from ....providers.registry import describe_provider
from ...jobs import results
from ...jobs.results import Result
from ...jobs.starts import Caller, Spawn
from ...sessions.api import Task
from ..control import DaemonControl
from .tools import WAIT_SECONDS

#: The most results in one reply, and the most children in a list.
_RESULTS, _LISTED = 12, 50


@frozen
class Reply:
    content: JsonObject
    #: The results in it, which `Delegation.wait` has claimed.
    claimed: list[Task] = field(factory=list)
    failed: bool = False


def _described(result: Result, start: int = 0, length: int = results.CHARACTERS) -> JsonObject:
    text, more = results.excerpt(result, start, length)
    extras = {"error": result.error, "more": more}
    return {"sessionId": result.session_id, "outcome": result.outcome, "text": text} | _given(extras)


def _given(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


class Calls:
    def __init__(self, control: DaemonControl, caller: Caller) -> None:
        self._control = control
        self._sessions = control.sessions
        self._delegation = control.delegation
        self._caller = caller

    async def call(self, tool: str, arguments: JsonObject, key: str, waited: float) -> Reply:
        """When the bridge repeats a call, `key` is the same, and `waited` is the time since the first."""
        delegation, caller = self._delegation, self._caller
        delegation.require_permission(caller)
        child = arguments.get("sessionId")
        match tool, child:
            case "spawn", _:
                return Reply({"sessionId": await delegation.spawn(caller, key, Spawn(**arguments))})
            case "wait", _:
                return await self._wait(arguments.get("sessionIds") or None, arguments.get("timeout"), waited)
            case "send", str():
                await delegation.send(caller, key, child, arguments["prompt"])
                return Reply({"sessionId": child, "note": "Sent. Call wait for the result."})
            case "status", None:
                return Reply(self._list())
            case "status", str():
                return Reply(await self._status(child, arguments.get("jobId"), arguments.get("offset", 0)))
            case "cancel", str():
                await delegation.cancel(caller, child)
                return Reply({"sessionId": child, "note": "Stopped. Its files are kept."})
            case "diff", str():
                return Reply(await self._diff(child, arguments.get("offset", 0)))
            case "land", str():
                return await self._land(arguments)
        return Reply(self._providers())

    async def _wait(self, children: list[str] | None, asked: float | None, waited: float) -> Reply:
        seconds = min(WAIT_SECONDS if asked is None else asked, WAIT_SECONDS) - waited
        found, left = await self._delegation.wait(
            self._caller, children, seconds, _RESULTS, repeated=waited > 0
        )
        length = results.CHARACTERS // max(len(found), 1)
        content: JsonObject = {"results": [_described(result, 0, length) for result in found.values()]}
        if left:
            content["unfinished"] = [{"sessionId": id, "state": self._state(id)} for id in left[:_LISTED]]
            wakes = ", or end your turn: a result that you did not wait for arrives as a prompt"
            content["note"] = f"Call wait again{wakes if self._caller.session_id else ''}."
        elif not found:
            content["note"] = "No result is outstanding. status shows one that you have had already."
        return Reply(content, list(found))

    def _state(self, child: str) -> str:
        if not self._sessions.exists(child):
            return "starting"
        session = self._sessions.get(child)
        if session.state == "waiting" or session.waiting_children:
            return "waiting for the user"
        if session.job and session.job.state == "waiting":
            return "waiting for a usage limit to reset"
        if not self._delegation.is_working(session):
            return "finished"
        return "starting" if session.state == "starting" or session.job is None else "working"

    def _summary(self, session: m.Session) -> JsonObject:
        id, worktree = session.session_id, session.worktree
        return _given(
            {
                "sessionId": id,
                "title": session.title,
                "provider": session.provider,
                "state": self._state(id),
                "worktree": worktree.path if worktree and worktree.creator_id == id else None,
            }
        )

    def _list(self) -> JsonObject:
        found = self._delegation.descendants(self._caller)
        note = f"{len(found) - _LISTED} earlier ones are left out." if len(found) > _LISTED else None
        return _given({"children": list(map(self._summary, found[-_LISTED:])), "note": note})

    async def _status(self, child: str, job_id: str | None, offset: int) -> JsonObject:
        result = await self._delegation.result(self._caller, child, job_id)
        return self._summary(self._sessions.get(child)) | (_described(result, offset) if result else {})

    async def _diff(self, child: str, offset: int) -> JsonObject:
        self._delegation.require_own(self._caller, child)
        diff = await self._control.changes.diff(m.SessionDiff(child))
        patch, end = diff["diff"], offset + results.CHARACTERS
        more = None
        if end < len(patch):
            arguments = dumps({"sessionId": child, "offset": end})
            more = f"{len(patch) - end:,} more characters: call diff with {arguments}"
        elif diff["truncated"]:
            more = f"The patch is too large to show whole. Run git in {self._sessions.get(child).cwd}."
        return _given({"sessionId": child, "diff": patch[offset:end], "more": more})

    async def _land(self, arguments: JsonObject) -> Reply:
        child = arguments.pop("sessionId")
        request = m.SessionLand(child, **arguments)
        await self._delegation.require_landable(self._caller, request)
        landed = await self._control.changes.land(request)
        advice = landed["prompt"] and f"To have the child put it right, send it this: {landed['prompt']}"
        content = {"sessionId": child, "outcome": landed["outcome"], "message": clip(landed["message"], 2000)}
        return Reply(
            content | _given({"note": advice}), failed=landed["outcome"] not in ("landed", "unchanged")
        )

    def _providers(self) -> JsonObject:
        outsider = self._caller.outsider
        known = (
            self._sessions.providers(outsider.env)
            if outsider
            else self._sessions.providers_of(self._caller.id)
        )
        described = (describe_provider(*entry) for entry in known.items())
        return {
            "providers": [
                {"name": p["name"], "description": p["description"]} for p in described if p["available"]
            ]
        }
