"""In-memory agents that act out the scripts of `agent.py`, and misbehave in their own ways besides."""

import itertools
import json
import re
from collections import Counter, defaultdict
from contextlib import suppress

import trio
import trio.testing

from support.agent import Steps, is_allowed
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


class Phantom(Husk, Steps):
    def __init__(self, resources, session, pid):
        super().__init__(session, pid)
        self.resources, self._life, self._cancelled = resources, trio.CancelScope(), trio.Event()
        self._answer, self._answers = trio.open_memory_channel(100)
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
                self.prompt, self._cancelled = id, trio.Event()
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
                self.conversation = name
                self.send(id=id, result={"sessionId": name})
            case "session/load" if resources.chance(0.1):
                self.send(id=id, error={"code": -32002, "message": "Resource not found"})
            case "session/load":
                self.conversation, late = params["sessionId"], resources.chance(0.3)
                if late:
                    self.send(id=id, result={})
                for update in resources.conversations[self.conversation][-20:]:
                    await self._breathe()
                    self.do_update(update, remember=False)
                if not late:
                    self.send(id=id, result={})

    async def _be_steered(self, id, text):
        resources = self.resources
        await trio.sleep(resources.random.choice([0, 0, 0, 0.3, 1, 7]) * resources.random.random())
        await self._breathe()
        if self.prompt is not None and not resources.chance(0.1):
            outcome = "injected"
        else:
            outcome = resources.random.choice(["promptRequired", "failed", "startedNewTurn"])
        if outcome in ("injected", "startedNewTurn"):
            resources.prompts[self.session].append(text)
        self.send(id=id, result={"outcome": outcome})

    async def _turn(self, script):
        prompt = self.prompt
        for name, *arguments in script:
            await self._breathe()
            if waiting := getattr(self, f"do_{name}")(*arguments):
                await waiting
        if self.prompt == prompt:
            # Some call a cancelled turn complete.
            cancelled = self._cancelled.is_set() and not self.resources.chance(0.3)
            self.do_finish("cancelled" if cancelled else "end_turn")

    def remember(self, update):
        self.resources.conversations[self.conversation].append(update)

    def answer_prompt(self, **reply):
        prompt = self.prompt
        super().answer_prompt(**reply)
        if self.resources.chance(0.1):
            self.send(id=prompt, **reply)

    async def do_ask(self, title):
        self.request_approval(title)
        if is_allowed(outcome := await self._answers.receive()):
            self.resources.effects[self.session].append(title)
            await self._breathe()
            self.close_call(outcome)  # A call that was denied is left for the daemon to close.

    async def do_sleep(self, seconds):
        await trio.sleep(seconds)
        if self._steering == "asks":
            self.send(id="drain", method="craft/drainMidTurnQueue", params={})
            await self._answers.receive()

    async def do_babble(self, prefix):
        for number in itertools.count():
            self.do_say(f"{prefix}.b{number},")
            await trio.sleep(0.1)

    async def do_await_cancel(self):
        await self._cancelled.wait()

    async def do_hang(self):
        await trio.sleep_forever()

    def do_spend(self, amount):
        self.resources.spent.update(dict.fromkeys([self.session, self.conversation], amount))
        cost = {"amount": self.resources.spent[self.conversation], "currency": "USD"}
        self.do_update({"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost}, remember=False)

    def do_write(self, text):
        self.stdout.put_data(text.encode())

    def do_exit(self, status=0):
        self.exit()

    def do_stray(self, *kinds):
        """A phantom has no descendants."""
