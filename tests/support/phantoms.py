"""In-memory agents that act out the scripts of `agent.py`, and misbehave in their own ways besides."""

import itertools
import json
import re
from collections import Counter, defaultdict
from contextlib import suppress

import trio
import trio.testing

from support.agent import OPTIONS
from support.husk import Husk
from turnkeeper.providers.process.manager import session_of
from turnkeeper.providers.process.tree import Gone, Survived


class Phantoms:
    """The trees, and all that outlives a daemon: the living agents, and what they have stored."""

    def __init__(self, nursery, random):
        self.nursery, self.random = nursery, random
        self.unruly = False
        self.trees, self.living, self.conversations = {}, [], {}
        self.prompts, self.effects = defaultdict(list), defaultdict(list)
        #: By session: the steering texts that came in a note, ahead of a prompt.
        self.noted = defaultdict(list)
        self.twins = 0
        #: By session: what makes up the scripts of an agent whose prompts are plain words.
        self.improvisers = {}
        #: The cost by session and by conversation, and the jobs' checks that are running.
        self.spent, self.checks = Counter(), []

    def tree(self, name):
        if name.startswith("program:"):
            return PhantomCheck(self)
        if name not in self.trees:
            self.trees[name] = Phantom(self, session_of(name), 1000 + len(self.trees))
        return self.trees[name]

    async def measure(self, leaders):
        return dict.fromkeys(leaders, (0, 0.0, []))

    def chance(self, odds):
        return self.unruly and self.random.random() < odds


class PhantomCheck(Husk):
    def __init__(self, resources):
        super().__init__(None, 0)
        self.resources = resources
        resources.checks.append(self)

    async def spawn(self, command, cwd):
        return self

    async def wait(self):
        await trio.sleep(self.resources.random.choice([0.1, 0.5, 1, 1, 60]))
        self.exit()
        return self.resources.random.choice([0, 0, 1, 1, 1, 1, 1, 127])

    async def kill(self):
        self.resources.checks.remove(self)
        return Gone(-9)


class Phantom(Husk):
    def __init__(self, resources, session, pid):
        super().__init__(session, pid)
        self.resources, self._life, self._cancelled = resources, trio.CancelScope(), trio.Event()
        self._answer, self._answers = trio.open_memory_channel(100)
        self._conversation = self._prompt = None
        self.frozen = False
        self._steering = resources.random.choice([None, "is sent", "is sent", "asks"])

    async def spawn(self, command, cwd):
        self.resources.twins += any(other.session == self.session for other in self.resources.living)
        self.resources.living.append(self)
        self.resources.nursery.start_soon(self._live)
        return self

    async def kill(self):
        await trio.sleep(self.resources.random.random())
        if self in self.resources.living and self.resources.chance(0.05):
            return Survived([self.pid])
        self.exit()
        return Gone(-9)

    def exit(self):
        with suppress(ValueError):
            self.resources.living.remove(self)
        self._life.cancel()
        super().exit()

    async def _live(self):
        with self._life:
            async with trio.open_nursery() as self._nursery:
                await self.listen(self._take)

    async def _breathe(self):
        await trio.sleep(self.resources.random.random() * 0.02)
        if self.frozen:
            await trio.sleep_forever()

    async def _take(self, message):
        await self._breathe()
        resources, id, params = self.resources, message.get("id"), message.get("params")
        match message.get("method"):
            case None if id == "drain":
                texts = [item["content"][0]["text"] for item in message["result"]["items"]]
                resources.prompts[self.session] += texts
                self._answer.send_nowait(None)
            case None:
                self._answer.send_nowait(message["result"]["outcome"])
            case "_session/steering":
                self._nursery.start_soon(self._be_steered, id, params["prompt"][0]["text"])
            case "session/cancel":
                if not resources.chance(0.3):
                    self._cancelled.set()
            case "session/prompt":
                *ahead, text = (block["text"] for block in params["prompt"])
                # Steering texts that the agent never asked for come together, as one more prompt.
                resources.prompts[self.session] += [*(one for one in ahead if one.startswith("[[")), text]
                notes = (note for note in ahead if note.startswith("A note"))
                resources.noted[self.session] += re.findall(r"^\[\[.*", "\n".join(notes), re.MULTILINE)
                self._prompt, self._cancelled = id, trio.Event()
                improvise = resources.improvisers.get(self.session)
                self._nursery.start_soon(
                    self._turn, improvise(resources.random) if improvise else json.loads(text)
                )
            case _ if resources.chance(0.03):
                self.exit()
            case _ if resources.chance(0.03):
                pass  # It never answers.
            case "initialize":
                capabilities = {"loadSession": not resources.chance(0.1)}
                about = {
                    "agentInfo": {"name": "qwen-code" if self._steering == "asks" else "phantom"},
                    "_meta": {"steering": {"supported": self._steering == "is sent"}},
                }
                self.send(id=id, result={"protocolVersion": 1, "agentCapabilities": capabilities, **about})
            case "session/new":
                resources.conversations[name := f"c{len(resources.conversations)}"] = []
                self._conversation = name
                self.send(id=id, result={"sessionId": name})
            case "session/load" if resources.chance(0.1):
                self.send(id=id, error={"code": -32002, "message": "Resource not found"})
            case "session/load":
                self._conversation, late = params["sessionId"], resources.chance(0.3)
                if late:
                    self.send(id=id, result={})
                for update in resources.conversations[self._conversation][-20:]:
                    await self._breathe()
                    self._show(update)
                if not late:
                    self.send(id=id, result={})

    async def _be_steered(self, id, text):
        resources = self.resources
        await trio.sleep(resources.random.choice([0, 0, 0, 0.3, 1, 7]) * resources.random.random())
        await self._breathe()
        if self._prompt is not None and not resources.chance(0.1):
            outcome = "injected"
        else:
            outcome = resources.random.choice(["promptRequired", "failed", "startedNewTurn"])
        if outcome in ("injected", "startedNewTurn"):
            resources.prompts[self.session].append(text)
        self.send(id=id, result={"outcome": outcome})

    async def _turn(self, script):
        prompt = self._prompt
        for name, *arguments in script:
            await self._breathe()
            match name:
                case "say":
                    self._say(arguments[0])
                case "sleep":
                    await trio.sleep(*arguments)
                    if self._steering == "asks":
                        self.send(id="drain", method="craft/drainMidTurnQueue", params={})
                        await self._answers.receive()
                case "tool":
                    self._update("tool_call", toolCallId="t", title="Run", status="in_progress")
                case "ask":
                    await self._ask(*arguments)
                case "await_cancel":
                    await self._cancelled.wait()
                case "hang":
                    await trio.sleep_forever()
                case "exit":
                    self.exit()
                case "write":
                    self.stdout.put_data(arguments[0].encode())
                case "finish":
                    self._finish(result={"stopReason": arguments[0]})
                case "fail":
                    self._finish(error=dict(zip(("code", "message", "data"), arguments, strict=False)))
                case "spend":
                    self.resources.spent.update(dict.fromkeys([self.session, self._conversation], *arguments))
                    cost = {"amount": self.resources.spent[self._conversation], "currency": "USD"}
                    self._show({"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost})
                case "babble":
                    for number in itertools.count():
                        self._say(f"{arguments[0]}.b{number},")
                        await trio.sleep(0.1)
        if self._prompt == prompt:
            # Some call a cancelled turn complete.
            cancelled = self._cancelled.is_set() and not self.resources.chance(0.3)
            self._finish(result={"stopReason": "cancelled" if cancelled else "end_turn"})

    async def _ask(self, title):
        self._update("tool_call", toolCallId="t", title=title, status="pending")
        params = {"sessionId": self._conversation, "toolCall": {"toolCallId": "t"}, "options": OPTIONS}
        self.send(id=0, method="session/request_permission", params=params)
        if (await self._answers.receive()).get("optionId") == "allow":
            self.resources.effects[self.session].append(title)
            await self._breathe()
            self._update("tool_call_update", toolCallId="t", status="completed")

    def _finish(self, **reply):
        prompt, self._prompt = self._prompt, None
        for _ in range(1 + self.resources.chance(0.1)):
            self.send(id=prompt, **reply)

    def _say(self, text):
        self._update("agent_message_chunk", content={"type": "text", "text": text})

    def _update(self, name, **fields):
        self.resources.conversations[self._conversation].append(update := {"sessionUpdate": name, **fields})
        self._show(update)

    def _show(self, update):
        self.send(method="session/update", params={"sessionId": self._conversation, "update": update})
