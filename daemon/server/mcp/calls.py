"""Turns each tool call into a call of `delegation` or `changes`, and words the result for a model."""

import time
from typing import assert_never

from attrs import field, frozen

from ....protocol import methods as m
from ....protocol.acp import given
from ....protocol.errors import Busy
from ....protocol.text import JsonObject, clip, dumps
from ....providers.registry import describe_provider
from ...changes import comparisons
from ...changes.access import how_to_merge
from ...changes.land import land
from ...jobs import results
from ...jobs.results import Result
from ...jobs.starts import Caller, Spawn
from ...sessions.api import Task
from ..control import DaemonControl
from . import tools

#: The most results in one reply, and the most children in a list.
_RESULTS, _LISTED = 12, 50


@frozen
class ToolReply:
    content: JsonObject
    #: The results in it, which `Delegation.wait` has claimed.
    claimed: list[Task] = field(factory=list)
    failed: bool = False


def _described(result: Result, start: int = 0, length: int = results.CHARACTERS) -> JsonObject:
    text, more = results.excerpt(result, start, length)
    return given(
        sessionId=result.session_id, outcome=result.outcome, text=text, error=result.error, more=more
    )


class Calls:
    def __init__(self, control: DaemonControl, caller: Caller) -> None:
        self._control = control
        self._sessions = control.sessions
        self._delegation = control.delegation
        self._caller = caller

    async def call(self, tool: tools.Tool, key: str, waited: float) -> ToolReply:
        """When the bridge repeats a call, `key` is the same, and `waited` is the time since the first."""
        delegation, caller = self._delegation, self._caller
        delegation.require_permission(caller)
        match tool:
            case tools.Spawn(prompt, provider, title, worktree, until):
                request = Spawn(prompt, provider or None, title or None, worktree, until or None)
                return ToolReply({"sessionId": await delegation.starts.spawn(caller, key, request)})
            case tools.Wait(children, seconds):
                return await self._wait(children or None, min(seconds, tools.WAIT_SECONDS) - waited, waited)
            case tools.Send(child, prompt):
                await delegation.send(caller, key, child, prompt)
                return ToolReply({"sessionId": child, "note": "Sent. Call wait for the result."})
            case tools.Status(child, job_id, offset):
                return ToolReply(await self._status(child, job_id or None, offset) if child else self._list())
            case tools.Cancel(child):
                await delegation.cancel(caller, child)
                return ToolReply({"sessionId": child, "note": "Stopped. Its files are kept."})
            case tools.Diff(child, offset):
                return ToolReply(await self._diff(child, offset))
            case tools.Land(child, into, squash, check, message):
                return await self._land(
                    m.SessionLand(child, into or None, squash, check or None, message or None)
                )
            case tools.Providers():
                return ToolReply(self._providers())
            case _:
                assert_never(tool)

    async def _wait(self, children: list[str] | None, seconds: float, waited: float) -> ToolReply:
        found, left = await self._delegation.wait(
            self._caller, children, seconds, _RESULTS, repeated=waited > 0
        )
        length = results.CHARACTERS // max(len(found), 1)
        content: JsonObject = {"results": [_described(result, 0, length) for result in found.values()]}
        if left:
            content["unfinished"] = [{"sessionId": id, "state": self._state(id)} for id in left[:_LISTED]]
            wakes = ", or end your turn: a result that you did not wait for arrives as a prompt"
            # With the time in it, a long wait is not taken for a turn that goes in a circle.
            now = time.strftime("%X")
            content["note"] = f"It is {now}. Call wait again{wakes if self._caller.session_id else ''}."
        elif not found:
            content["note"] = "No result is outstanding. status shows one that you have had already."
        return ToolReply(content, list(found))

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
        id, tree = session.session_id, session.worktree
        own = tree.path if tree and tree.creator_id == id else None
        return given(
            sessionId=id, title=session.title, provider=session.provider, state=self._state(id), worktree=own
        )

    def _list(self) -> JsonObject:
        found = self._delegation.descendants(self._caller)
        note = f"{len(found) - _LISTED} earlier ones are left out." if len(found) > _LISTED else None
        return given(children=list(map(self._summary, found[-_LISTED:])), note=note)

    async def _status(self, child: str, job_id: str | None, offset: int) -> JsonObject:
        result = await self._delegation.result(self._caller, child, job_id)
        return self._summary(self._sessions.get(child)) | (_described(result, offset) if result else {})

    async def _diff(self, child: str, offset: int) -> JsonObject:
        self._delegation.require_own(self._caller, child)
        diff = await comparisons.diff(self._sessions, m.SessionDiff(child))
        patch, end = diff["diff"], offset + results.CHARACTERS
        more = None
        if end < len(patch):
            arguments = dumps({"sessionId": child, "offset": end})
            more = f"{len(patch) - end:,} more characters: call diff with {arguments}"
        elif diff["truncated"]:
            more = f"The patch is too large to show whole. Run git in {self._sessions.get(child).cwd}."
        return given(sessionId=child, diff=patch[offset:end], more=more)

    async def _land(self, request: m.SessionLand) -> ToolReply:
        child = request.session_id
        request = await self._delegation.landing(self._caller, request)
        if self._caller.session_id and self._sessions.get(self._caller.id).sandbox:
            raise Busy(await how_to_merge(self._sessions, child, self._caller.id))
        landed = await land(self._sessions, request)
        advice = landed["prompt"] and f"To have the child put it right, send it this: {landed['prompt']}"
        content = {"sessionId": child, "outcome": landed["outcome"], "message": clip(landed["message"], 2000)}
        return ToolReply(
            content | given(note=advice), failed=landed["outcome"] not in ("landed", "unchanged")
        )

    def _providers(self) -> JsonObject:
        outsider = self._caller.outsider
        known = (
            self._sessions.environments.providers(outsider.env)
            if outsider
            else self._sessions.environments.providers_of(self._caller.id)
        )
        described = (describe_provider(*entry) for entry in known.items())
        return {
            "providers": [
                {"name": p["name"], "description": p["description"]} for p in described if p["available"]
            ]
        }
