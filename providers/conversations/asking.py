"""Starts an ACP agent or Codex just to ask which conversations it has. No conversation is opened."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import trio
from attrs import evolve

from ...protocol import acp, jsonrpc
from ...protocol.text import JsonObject, clip
from ..interface import Command
from ..model.peer import Hangup, Peer
from ..process.tree import Tree
from ..redaction import Redactor, secrets_in
from ..translation.common import CLIENT, field
from . import MOST_LISTED, CannotList, Conversation

_MOST_PAGES = 50
#: Unless it is told otherwise, Codex leaves out the conversations of `codex exec`.
_CODEX_SOURCES = ["cli", "vscode", "exec", "appServer", "unknown"]


class _Agent(Peer):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__(acp.cancel_request)
        self._redact = redact

    async def ask(self, method: str, **params: object) -> Any:
        try:
            reply = await self.call(method, params)
        except Hangup:
            raise CannotList(f"it exited during `{method}`") from None
        if isinstance(reply, jsonrpc.Failure):
            raise CannotList(f"it refused `{method}` ({clip(self._redact(reply.message), 500)})")
        return reply.result

    async def items(self, method: str, name: str, **params: object) -> list[JsonObject]:
        """The list called `name` in each page of the method's results."""
        found: list[JsonObject] = []
        for _ in range(_MOST_PAGES):
            found += acp.objects(field(result := await self.ask(method, **params), name, list))
            params["cursor"] = field(result, "nextCursor", str)
            if not params["cursor"] or ("cwd" in params and len(found) >= MOST_LISTED):
                break
        return found


def _unix_time(text: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text or "").timestamp()
    return None


async def _ask_acp(agent: _Agent, where: JsonObject) -> list[Conversation]:
    result = await agent.ask(
        "initialize", protocolVersion=acp.VERSION, clientInfo=CLIENT, clientCapabilities={}
    )
    if acp.dig(result, "agentCapabilities", "sessionCapabilities", "list") in (None, False):
        raise CannotList("it offers no list")
    return [
        Conversation(
            id, field(one, "cwd", str), field(one, "title", str), _unix_time(field(one, "updatedAt", str))
        )
        for one in await agent.items("session/list", "sessions", **where)
        if (id := field(one, "sessionId", str))
    ]


async def _ask_codex(agent: _Agent, where: JsonObject) -> list[Conversation]:
    await agent.ask("initialize", clientInfo=CLIENT)
    agent.send(jsonrpc.Notification("initialized"))
    options = {"limit": 100, "sortKey": "updated_at", "sourceKinds": _CODEX_SOURCES, "modelProviders": []}
    return [
        Conversation(
            id,
            field(one, "cwd", str),
            field(one, "name", str) or field(one, "preview", str),
            field(one, "updatedAt", int),
        )
        for one in await agent.items("thread/list", "data", **options, **where)
        if (id := field(one, "id", str))
    ]


async def _drain(pipe: trio.abc.ReceiveStream) -> None:
    async for _ in pipe:
        pass


async def ask(
    tree: Tree, kind: str, command: Command, cwd: str, seconds: float, *, everywhere: bool
) -> list[Conversation]:
    """`kind` is `acp` or `codex`. An agent may list the conversations of other directories even unasked."""
    if kind == "codex":
        command = evolve(command, argv=(*command.argv, "app-server"))
    outcome: list[Conversation] | CannotList = CannotList(f"it did not answer in {seconds:g} s")
    try:
        leader = await tree.spawn(command, cwd)
        assert leader.stdin and leader.stdout and leader.stderr
        agent = _Agent(Redactor(secrets_in(command.env, [])))
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = seconds
            nursery.start_soon(_drain, leader.stderr)
            nursery.start_soon(agent.run, leader.stdout, leader.stdin, lambda _: None)
            try:
                outcome = await (_ask_codex if kind == "codex" else _ask_acp)(
                    agent, {} if everywhere else {"cwd": cwd}
                )
            except CannotList as exc:
                outcome = exc
            nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await tree.kill()
    if isinstance(outcome, CannotList):
        raise outcome
    return outcome
