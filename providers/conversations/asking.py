"""Starts an ACP agent or Codex just to ask which conversations it has. No conversation is opened."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import trio
from attrs import evolve

from ...protocol import acp
from ...protocol.lines import LineFramer, LineTooLong
from ...protocol.text import JsonObject, clip, dumps, loads
from ...protocol.version import VERSION
from ..interface import Command
from ..process.tree import Leader, Tree
from ..redaction import Redactor, secrets_in
from ..translation.common import field
from .values import MOST_LISTED, CannotList, Conversation

_CLIENT = {"name": "turnkeeper", "title": "Turnkeeper", "version": VERSION}
_MOST_PAGES = 50
#: Unless it is told otherwise, Codex leaves out the conversations of `codex exec`.
_CODEX_SOURCES = ["cli", "vscode", "exec", "appServer", "unknown"]


class _Agent:
    def __init__(self, leader: Leader, redact: Callable[[str], str]) -> None:
        assert leader.stdin and leader.stdout
        self._stdin, self._stdout = leader.stdin, leader.stdout
        self._redact = redact
        self._framer = LineFramer()
        self._ids = itertools.count(1)

    async def send(self, **message: object) -> None:
        with suppress(trio.BrokenResourceError):  # The read that follows finds the agent gone.
            await self._stdin.send_all(f"{dumps({'jsonrpc': '2.0', **message})}\n".encode())

    async def call(self, method: str, **params: object) -> Any:
        await self.send(id=(id := next(self._ids)), method=method, params=params)
        async for data in self._stdout:
            for line in self._framer.feed(bytes(data)):
                with suppress(ValueError):
                    match loads(line.decode(errors="replace")):
                        case {"method": _}:
                            pass
                        case {"id": found, "result": result} if found == id:
                            return result
                        case {"id": found, "error": error} if found == id:
                            why = clip(self._redact(field(error, "message", str) or ""), 500)
                            raise CannotList(f"it refused `{method}` ({why})")
        raise CannotList(f"it exited during `{method}`")

    async def items(self, method: str, name: str, **params: object) -> list[JsonObject]:
        """The list called `name` in each page of the method's results."""
        found: list[JsonObject] = []
        for _ in range(_MOST_PAGES):
            found += acp.objects(field(result := await self.call(method, **params), name, list))
            params["cursor"] = field(result, "nextCursor", str)
            if not params["cursor"] or ("cwd" in params and len(found) >= MOST_LISTED):
                break
        return found


def _unix_time(text: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text or "").timestamp()
    return None


async def _ask_acp(agent: _Agent, where: JsonObject) -> list[Conversation]:
    result = await agent.call(
        "initialize", protocolVersion=acp.VERSION, clientInfo=_CLIENT, clientCapabilities={}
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
    await agent.call("initialize", clientInfo=_CLIENT)
    await agent.send(method="initialized")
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
        assert leader.stderr
        agent = _Agent(leader, Redactor(secrets_in(command.env, [])))
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = seconds
            nursery.start_soon(_drain, leader.stderr)
            try:
                outcome = await (_ask_codex if kind == "codex" else _ask_acp)(
                    agent, {} if everywhere else {"cwd": cwd}
                )
            except (CannotList, LineTooLong) as exc:
                outcome = exc if isinstance(exc, CannotList) else CannotList(f"it wrote {exc}")
            nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await tree.kill()
    if isinstance(outcome, CannotList):
        raise outcome
    return outcome
