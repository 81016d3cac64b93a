"""What the simulation does to the daemon, its holders, its disk and its agents."""

from collections import Counter

import trio

LEASE = 5
_KINDS = [
    *["kill -9"] * 4,
    *["restart", "SIGTERM", "kill -9 for long", "kill a holder", "kill a holder and the daemon"],
    *["full disk", "kill an agent", "freeze an agent"],
]


class AfterSteps(trio.abc.Instrument):
    """Calls `act` between two steps of Trio's tasks, so that over many seeds it lands on every await."""

    def __init__(self, steps, act):
        self.steps, self.act, self.done = steps, act, trio.Event()
        trio.lowlevel.add_instrument(self)

    def after_task_step(self, task):
        self.steps -= 1
        if self.steps < 0:
            self.now()

    def now(self):
        if not self.done.is_set():
            trio.lowlevel.remove_instrument(self)
            self.done.set()
            self.act()


class Troubles:
    def __init__(self, daemon, random):
        self.daemon, self.random, self.made = daemon, random, Counter()
        #: The times with no daemon, and those of them that must not have cost a turn.
        self.absences, self._harmless = [], []
        #: Whether this daemon has lost an agent that its journal may still show as running.
        self._damaged = False

    async def make_one(self):
        daemon, random, living = self.daemon, self.random, self.daemon.phantoms.living
        self.made[kind := random.choice(_KINDS)] += 1
        match kind:
            case "kill -9" | "kill -9 for long":
                await self._at_any_await(daemon.life.cancel)
                await self._come_back(
                    LEASE + random.choice([0, 0, 1]) if "long" in kind else random.random() * 3
                )
            case "restart" | "SIGTERM":
                self._damaged |= kind == "SIGTERM"
                await self._at_any_await(lambda: daemon.control.end("leave" if kind == "restart" else "stop"))
                await self._come_back(random.random())
            case "kill a holder":
                await self._at_any_await(self._kill_holder)
            case "kill a holder and the daemon":
                await self._at_any_await(self._kill_holder)
                await self._at_any_await(daemon.life.cancel, within=20)
                await self._come_back(random.random())
            case "full disk":
                daemon.disk.full = self._damaged = True
                await trio.sleep(random.random() * 3)
                daemon.disk.full = False
            case "kill an agent" if living:
                random.choice(living).exit()
            case "freeze an agent" if living:
                random.choice(living).frozen = True

    async def _at_any_await(self, act, within=300):
        trigger = AfterSteps(self.random.randrange(within), act)
        with trio.move_on_after(2):
            await trigger.done.wait()
        trigger.now()

    def _kill_holder(self):
        self._damaged = True
        if holders := list(self.daemon.launcher.holders.values()):
            self.random.choice(holders).die()

    async def _come_back(self, seconds):
        daemon, left = self.daemon, trio.current_time()
        await daemon.gone.wait()
        await trio.sleep(seconds)
        if self.random.random() < 0.25:
            self.made["kill -9 during a start"] += 1
            trigger = AfterSteps(self.random.randrange(1, 150), lambda: daemon.life.cancel())
            await daemon.nursery.start(daemon.run)
            trigger.now()
            daemon.life.cancel()  # The trigger may have fired before this daemon's first step.
            await daemon.gone.wait()
        await daemon.nursery.start(daemon.run)
        self.absences.append((left, trio.current_time()))
        if not self._damaged and seconds < daemon.settings.supervision.orphan_timeout:
            self._harmless.append(self.absences[-1])
        self._damaged = False

    def audit_survival(self, events):
        """Guarantee 11. Returns how often a turn was running when a daemon went, and so had to survive."""
        totals, started = Counter(), {}
        for event in events:
            if event["type"] == "turn.started":
                started[event["turnId"]] = event["time"]
            elif event["type"] == "turn.ended":
                for left, back in self._harmless:
                    lost = event["outcome"] == "interrupted" and left <= event["time"] <= back + 0.001
                    assert not lost, "11: a turn outlives the daemon"
                    totals["survived"] += started.get(event["turnId"], left) < left < event["time"]
        return totals
