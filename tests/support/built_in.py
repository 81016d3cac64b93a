"""The built-in agent's session in this process, on the strict mock, with no sockets or real waiting."""

import httpx
import trio

from support.model_server import KEY, StrictModel
from turnkeeper.protocol import jsonrpc
from turnkeeper.providers.model.client import Client
from turnkeeper.providers.model.content import Finisher
from turnkeeper.providers.model.endpoint import Endpoint
from turnkeeper.providers.model.log import Log
from turnkeeper.providers.model.session import Session
from turnkeeper.providers.model.settings import Settings


class _Body(httpx.AsyncByteStream):
    def __init__(self, data, then):
        self.pieces, self.then = [data], then

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.pieces:
            return self.pieces.pop()
        if self.then == "drop":
            raise httpx.ReadError("reset by peer")
        if self.then != "hang":
            raise StopAsyncIteration
        await trio.sleep(10)
        return StrictModel.keep_alive


class Rig:
    """It plays the agent's ACP client too."""

    def __init__(self, folder, api, **settings):
        self.cwd, self.path = folder / "project", folder / "log.jsonl"
        self.cwd.mkdir(exist_ok=True)
        url = "http://127.0.0.1" + "/v1" * (api != "anthropic")
        self.api, self.settings = api, Settings(api, url, **{"model": "m", "api_key_env": "KEY", **settings})
        self.model, self.updates, self.asked, self.times = StrictModel(), [], [], []
        self.log, self.choice, self.on_ask = None, "allow", lambda params: None
        self._http = httpx.AsyncClient(transport=httpx.MockTransport(self._serve))
        self.reopen()

    def _serve(self, request):
        self.times.append(trio.current_time())
        status, headers, body, then = self.model.respond(request.url.path, request.headers, request.content)
        return httpx.Response(status, headers=headers, stream=_Body(body, then))

    def reopen(self):
        """As a new process would."""
        if self.log:
            self.log.close()
        self.log, finish = Log(self.path, create=not self.path.exists()), Finisher([KEY])
        client = Client(self, "s", finish.redact)
        endpoint = Endpoint(self.settings, KEY, self._http)
        self.session = Session(self.settings, endpoint, self.log, self.cwd, client, finish)
        self.session.pick_up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.close()
        assert not self.model.violations

    def send(self, notification):
        self.updates.append(notification.params["update"])

    async def call(self, method, params):
        if method != "session/request_permission":
            return jsonrpc.Failure(0, jsonrpc.METHOD_NOT_FOUND, method)
        self.asked.append(params["toolCall"])
        self.on_ask(params)
        if self.choice is None:
            await trio.sleep_forever()
        return jsonrpc.Success(0, {"outcome": {"outcome": "selected", "optionId": self.choice}})

    async def prompt(self, *replies, text="go", blocks=()):
        self.model.play(*replies)
        return await self.session.prompt([*blocks, {"type": "text", "text": text}])

    def of(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    @property
    def results(self):
        """The text of each result that the client was shown."""
        shown = [update["content"] for update in self.of("tool_call_update") if "content" in update]
        return [
            next(item["content"]["text"] for item in content if item["type"] == "content")
            for content in shown
        ]
