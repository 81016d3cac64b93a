"""For the simulation: a client that runs one job after another, and the audit of guarantees 12 and 16."""

import json
from collections import Counter, defaultdict

import trio
from attrs import evolve

from support.auditor import journal_of
from turnkeeper.daemon.jobs.files import JobFiles
from turnkeeper.daemon.jobs.values import Checked, Landed, Prepared, Work
from turnkeeper.protocol.events import LandingEnded


class PhantomFiles(JobFiles):
    """Makes up what git would find. A landing is its `landing.ended` event."""

    def __init__(self, sessions, times, random):
        super().__init__(sessions, times)
        self.random = random

    def can_land(self, session):
        return True

    async def require_target(self, session_id, into):
        pass

    async def remember(self, session_id, job_id):
        return None

    async def remember_unchecked(self, session_id, job, memory):
        await trio.sleep(self.random.random() * 0.1)

    async def accept(self, session):
        pass

    async def prepare(self, session_id, job):
        await trio.sleep(self.random.random())
        return Prepared("It cannot be merged." if job.after and self.random.random() < 0.1 else None)

    async def save_log(self, session_id, name, text):
        return None

    async def work(self, session_id, job, memory):
        await trio.sleep(self.random.random() * 0.1)
        return Work(self.random.choice(["same", "same", job.turn_id]), self.random.random() < 0.1, True)

    async def check(self, session_id, job, memory):
        checked = await super().check(session_id, job, evolve(memory, guarded=False))
        if checked.status == 0 and self.random.random() < 0.5:
            await trio.sleep(self.random.random())
            return evolve(checked, files=["Makefile"], second=Checked(self.random.choice([0, 1, 1]), ""))
        return checked

    async def land(self, session_id, job, give_up, *, may_repair, checked_turns=None, by_hand=False):
        with trio.move_on_after(self.random.random() * 2):
            await give_up.wait()
        ended = LandingEnded("by hand" if by_hand else job.job_id, "main", "landed", "Landed.")
        fails = give_up.is_set() or self.random.random() < 0.4
        if fails or not await self._sessions._supervisor.note(session_id, ended):
            return Landed(False, "It conflicts.", "Resolve the conflict." if may_repair else None)
        await trio.sleep(0.2)  # It is too late to give up.
        return Landed(True, "Landed.")


def improvise(random):
    """What an agent does with a job's prompt."""
    ending = random.choice(
        [[]] * 5
        + [[["fail", -32603, "no", {"errorKind": "rate_limit"}]]] * 3
        + [[["fail", -32603, "no", {"errorKind": "billing_error"}]], [["exit"]], [["sleep", 8]]]
        + [[["say", "\nBLOCKED: no key"]]]
    )
    return [["say", "."], ["sleep", random.random()], ["spend", 1], ["sleep", random.random()], *ending]


class JobClient:
    def __init__(self, daemon, random):
        self.daemon, self.random, self.accepted = daemon, random, {}

    async def add_session(self):
        self.id, self.client = await self.daemon.improvising_session(improvise)
        self.follower_id, self.follower = await self.daemon.improvising_session(lambda _: [["say", "."]])

    async def work(self):
        """Run jobs for as long as there is trouble, and see the last of them to its end."""
        random, call = self.random, self.client.call
        while self.daemon.phantoms.unruly:
            key = f"task {len(self.accepted)}."
            settings = {
                "until": random.choice(["check", "check", None]),
                "land": random.random() < 0.5,
                "maxTurns": random.randint(1, 4),
                "maxTime": random.choice([None, None, 4]),
                "maxCost": random.choice([None, None, 2]),
                "onLimit": random.choice(["fail", "wait", "spare", "spare,phantom,wait"]),
                "onCrash": random.choice(["fail", "continue", "continue"]),
            }
            if easy := random.random() < 0.4:  # Few of the other jobs get as far as landing.
                settings = {"land": random.random() < 0.7, "onLimit": "spare,wait", "onCrash": "continue"}
            prompt = [{"type": "text", "text": key}]
            while not (started := await call("job.start", prompt=prompt, key=key, **settings)):  # noqa: ASYNC110
                await trio.sleep(0.5)
            self.accepted[key] = started["jobId"]
            follows = easy or random.random() < 0.2
            chained = {"prompt": prompt, "key": key, "after": [self.id]}
            while follows and not await self.follower.call("job.start", **chained):  # noqa: ASYNC110
                await trio.sleep(0.5)
            if random.random() < 0.2:
                await trio.sleep(random.random() * 3)
                await call(random.choice(["job.cancel", "turn.cancel"]))
            await self._see_to_its_end(self.client, jobId=started["jobId"])
            if follows:
                await self._see_to_its_end(self.follower)
        for client in (self.client, self.follower):
            while not await client.call("session.suspend"):  # noqa: ASYNC110
                await trio.sleep(0.5)

    async def _see_to_its_end(self, client, **job):
        while True:
            with trio.move_on_after(30):
                if await client.call("job.wait", **job):
                    return
                await trio.sleep(0.5)
                continue
            # A turn may last for ever: its agent is frozen, or has no process slot. Nothing else may.
            if (session := await client.call("session.get")) and session["turn"]:
                await client.call("turn.cancel", turnId=session["turn"]["turnId"])

    def _audit_follower(self, jobs):
        totals, heard = Counter(), self.daemon.phantoms.prompts[self.follower_id]
        for event in journal_of(self.daemon.home.journal, self.follower_id):
            if event["type"] == "job.started":
                ahead, started = jobs[self.accepted[event["key"]]][-1], False
                assert heard.count(event["key"]) <= 1, "a job that follows another starts once"
            elif event["type"] == "turn.started":
                assert ahead["outcome"] == "done" and ahead["time"] <= event["time"], (
                    "and only after it is done"
                )
                started = True
            elif event["type"] == "job.ended":
                assert (event["reason"] == "dependency_failed") != started, event
                assert started or ahead["outcome"] != "done" or "cannot be merged" in event["message"], event
                totals["followed" if started else "dependency_failed"] += 1
        return totals

    def audit(self, events):
        phantoms, jobs, job, cost, ready = self.daemon.phantoms, defaultdict(list), None, 0, 0
        for event in events:
            if event["type"] == "usage":
                assert cost <= event["cost"]["amount"] <= phantoms.spent[self.id], "12: cost adds up"
                cost = event["cost"]["amount"]
            elif event["type"] == "process.started":
                ready = event["time"]
            elif event["type"] == "job.started":
                assert job is None, "12: one job at a time"
                job = event["jobId"]
            if event["type"].startswith(("job.", "turn.", "landing.")):
                assert job and event.get("jobId", job) == job, "12: nothing of a job follows its end"
                jobs[job].append(event | {"cost": cost, "ready": ready})
            job = None if event["type"] == "job.ended" else job
        assert job is None, "12: a job always ends"
        assert [(own[0]["key"], id) for id, own in jobs.items()] == list(self.accepted.items()), "12: once"

        prompts = {e["turnId"]: e["prompt"][-1]["text"] for e in events if e["type"] == "turn.queued"}
        delivered = iter([prompts[e["turnId"]] for e in events if e.get("delivered")])
        heard = phantoms.prompts[self.id]
        assert all(text in delivered for text in heard), "12: an agent hears each prompt once, in order"
        assert all(heard.count(key) <= 1 for key in self.accepted), "12: a job's own prompt is never repeated"
        assert not phantoms.checks, "10: no check outlives its job"
        totals = Counter(e["type"] for e in events if e["type"] == "job.paused")
        totals += Counter(e["code"] for e in events if e.get("code") == "handed_over")
        totals += Counter("repair" for e in events if e.get("reason") == "landing") + self._audit_follower(
            jobs
        )
        return totals + Counter(map(_audit_job, jobs.values()))


def _audit_job(own):
    started, ended, story = own[0], own[-1], json.dumps(own, indent=1)
    queued, endings, checks, continued = (
        [event for event in own if event["type"] == type]
        for type in ("turn.queued", "turn.ended", "job.checked", "job.continued")
    )
    assert ended["reason"] and ended["message"] and ended["reason"] != "internal", "12: it says why"
    assert len(queued) == len(endings) == len(continued) + 1, "12: each of its turns has ended"
    counted = [event["turn"] for event in continued if event["reason"] != "usage_limit"]
    assert counted == list(range(2, len(counted) + 2)) and len(counted) < started["maxTurns"], story
    # Time counts from when the first turn had its process, or ended without one.
    began = max(started["time"], endings[0]["ready"]) if endings[0]["delivered"] else endings[0]["time"]
    for event in queued[1:]:
        assert event["cost"] - started["cost"] < started.get("maxCost", 1e9), "12: no budget is reset"
        assert event["time"] - began < started.get("maxTime", 1e9) + 0.1, "12: no budget is reset"
    firsts = [check for check in checks if "restored" not in check]
    assert len(firsts) <= sum(event["outcome"] == "completed" for event in endings), "12: one check a turn"
    passed = [check["status"] for check in checks[-1:]] == [0]
    landed = sum(event["type"] == "landing.ended" for event in own)
    good = endings[-1]["outcome"] == "completed" and passed == ("until" in started)
    assert not landed or good, f"16: only work that passed its check lands. {story}"
    assert landed == (ended["reason"] == "landed"), f"16: a job has landed only if it is done. {story}"
    assert sum(event["reason"] == "check_changed" for event in continued) <= 1, "16: the agent is told once"
    if ended["outcome"] == "done":
        assert good and landed == started["land"], story
    elif ended["reason"] != "nothing_changed" and not started["land"]:
        assert not passed, story
    elif passed and not any(event["reason"] == "landing" for event in continued):
        assert ended["reason"] in ("nothing_changed", "not_landed", "stopped", "max_time"), story
    return f"job {'landed' if landed else ended['outcome']}"
