"""The built-in agent's process: an ACP agent on standard input and output, for one session."""

import os
import signal
import time
import traceback
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

import trio
from trio.lowlevel import FdStream

from ...protocol import acp, jsonrpc
from ...protocol.convert import from_json
from ...protocol.errors import Invalid, Reason, Refused
from ...protocol.text import JsonObject, loads
from ...protocol.version import VERSION
from ..interface import FOLDER_VARIABLE
from ..redaction import secrets_in
from .client import Client
from .content import Finisher
from .endpoint import Endpoint, http_client
from .errors import Fault
from .log import Gone, Log, Unloadable
from .peer import Hangup, Peer
from .session import Session
from .settings import VARIABLE, Settings

_HELLO = {
    "protocolVersion": acp.VERSION,
    "agentInfo": {"name": "turnkeeper-model", "title": "Turnkeeper's built-in agent", "version": VERSION},
    "agentCapabilities": {
        "sessionCapabilities": {"resume": {}},
        "promptCapabilities": {"image": True, "embeddedContext": True},
        "mcpCapabilities": {"http": True},
    },
}


class Agent:
    def __init__(self, settings: Settings, key: str, folder: Path, nursery: trio.Nursery) -> None:
        self._settings = settings
        self._key = key
        self._folder = folder
        self._nursery = nursery
        self._peer = Peer(acp.cancel_request)
        self._finish = Finisher([key])
        self._session: Session | None = None
        self._turn: trio.CancelScope | None = None

    async def serve(self, signals: AsyncIterator[int]) -> None:
        """Returns when the input has ended or a signal has come, and the MCP servers have been closed."""
        async with trio.open_nursery() as serving:

            @serving.start_soon
            async def stop_at_signal() -> None:
                await anext(signals)
                serving.cancel_scope.cancel()

            await self._peer.run(FdStream(os.dup(0)), FdStream(os.dup(1)), self._handle)
            serving.cancel_scope.cancel()
        if self._turn:
            self._turn.cancel()
        if self._session:
            await self._session.disconnect()

    def _handle(self, message: jsonrpc.Request | jsonrpc.Notification) -> None:
        if isinstance(message, jsonrpc.Notification):
            if message.method == "session/cancel" and self._turn is not None:
                self._turn.cancel()
        elif message.method != "session/prompt":
            self._nursery.start_soon(self._answer, message, trio.CancelScope())
        elif self._turn is None:
            # Create the scope before the task starts, so that a cancel right after the prompt finds it.
            self._turn = trio.CancelScope()
            self._nursery.start_soon(self._answer, message, self._turn)
        else:
            self._peer.send(jsonrpc.Failure(message.id, jsonrpc.INVALID_REQUEST, "A turn is running."))

    async def _answer(self, request: jsonrpc.Request, scope: trio.CancelScope) -> None:
        def explained(reason: Reason, message: str, **more: float) -> jsonrpc.Failure:
            code = acp.AUTH_REQUIRED if reason is Reason.AUTH_REQUIRED else jsonrpc.INTERNAL_ERROR
            return jsonrpc.Failure(
                request.id, code, self._finish.redact(message), {acp.REASON: reason, **more}
            )

        answer: jsonrpc.Message = jsonrpc.Success(request.id, {"stopReason": "cancelled"})
        try:
            with scope:
                answer = jsonrpc.Success(request.id, await self._call(request.method, request.params))
        except Refused as refusal:
            answer = jsonrpc.Failure(request.id, refusal.code, str(refusal))
        except Unloadable as exc:
            code = acp.RESOURCE_NOT_FOUND if isinstance(exc, Gone) else jsonrpc.INTERNAL_ERROR
            answer = jsonrpc.Failure(request.id, code, str(exc))
        except Fault as fault:
            reason = Reason.AUTH_REQUIRED if fault.kind == "key" else Reason.AGENT_ERROR
            reset = {"resetsAt": time.time() + fault.retry_after} if fault.limit and fault.retry_after else {}
            answer = explained(fault.limit or reason, str(fault), **reset)
        except OSError as exc:
            answer = explained(Reason.STORAGE_FAILED, f"The agent cannot write its history: {exc.strerror}.")
        except Hangup:
            pass
        except Exception as exc:
            traceback.print_exc()
            answer = explained(Reason.INTERNAL, f"The built-in agent hit a bug ({type(exc).__name__}).")
        if scope is self._turn:
            self._turn = None
        self._peer.send(answer)

    async def _call(self, method: str, params: object) -> JsonObject:
        session = self._session
        match method, params:
            case "initialize", _:
                return _HELLO
            case "session/new", {"cwd": str(cwd), "mcpServers": list(servers)}:
                id = uuid.uuid4().hex
                return {"sessionId": id, **await self._open(id, cwd, servers, create=True)}
            case "session/resume", {"sessionId": str(id), "cwd": str(cwd), "mcpServers": list(servers)}:
                return await self._open(id, cwd, servers, create=False)
            case "session/set_config_option", {"configId": "model", "value": str(model)} if session:
                session.model = model
                return {"configOptions": session.options()}
            case "session/prompt", {"prompt": list(blocks)} if session:
                return {"stopReason": await session.prompt(acp.objects(blocks))}
        raise Invalid(f"`{method}` is unknown or out of order, or its parameters are wrong.")

    async def _open(self, id: str, cwd: str, servers: list[JsonObject], *, create: bool) -> JsonObject:
        if self._session:
            raise Invalid("This process has opened a conversation already.")
        if not id.isalnum():
            raise Gone("There is no such conversation.")
        self._folder.mkdir(0o700, exist_ok=True)
        log = Log(self._folder / f"{id}.jsonl", create=create)
        self._finish = Finisher([self._key, *secrets_in(os.environ, servers)])
        client = Client(self._peer, id, self._finish.redact)
        endpoint = Endpoint(self._settings, self._key, http_client(self._settings.base_url))
        self._session = session = Session(self._settings, endpoint, log, Path(cwd), client, self._finish)
        session.pick_up()
        await session.connect(servers, self._nursery)
        return {"configOptions": session.options()}


async def main() -> None:
    # Remove these variables from the environment, so that tools and MCP servers do not inherit them.
    settings = from_json(loads(os.environ.pop(VARIABLE)), Settings)
    key = os.environ.pop(settings.api_key_env, "").strip() if settings.api_key_env else ""
    folder = Path(os.environ.pop(FOLDER_VARIABLE))
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            await Agent(settings, key, folder, nursery).serve(signals)
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
