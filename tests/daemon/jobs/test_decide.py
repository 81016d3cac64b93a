"""`decide` against a model of a session, in which anything may happen between two decisions."""

import math
from collections import Counter
from random import Random

import pytest
from attrs import evolve

from turnkeeper.daemon.jobs import values as v
from turnkeeper.daemon.jobs.decide import decide
from turnkeeper.protocol import events
from turnkeeper.protocol.errors import Problem
from turnkeeper.protocol.jobs import Job

FAILURES = ["usage_limit", "no_credit", "agent_exited", "agent_error"]


class World:
    """Does what the runner and the session's machine would, and checks each action as it comes."""

    def __init__(self, random):
        self.random, pick = random, random.choice
        job = Job(
            job_id="job",
            state="running",
            started=0,
            turns=1,
            turn_id="turn 1",
            until=pick(["check", "check", None]),
            land=pick([True, None]),
            max_turns=random.randint(1, 5),
            max_time=pick([None, 40]),
            max_cost=pick([None, 3]),
            on_limit=pick(["fail", "wait", "spare", "spare,wait"]),
            on_crash=pick(["fail", "continue"]),
        )
        # The user's `ifCompleted` prompt stays in the queue for as long as the job is open.
        self.status = v.SessionStatus(
            now=0,
            provider="own",
            job=job,
            memory=v.JobMemory("own"),
            busy=True,
            turns=["turn 1"],
            queue=["next"],
        )
        self.children, self.results, self.story = {}, Counter(), []
        self.work = self.ending = self.last_check = self.hearing = None
        self.cancelling = self.landed = self.doubtful = False
        self.lazy = random.random() < 0.3
        if random.random() < 0.3:
            others = [v.Dependency(name) for name in "ab"[: random.randint(1, 2)]]
            self.set(job=evolve(job, state="pending"), dependencies=others)
            self.set(busy=False, turns=[], queue=["turn 1", "next"])

    @property
    def is_pending(self):
        return "turn 1" in self.status.queue

    def set(self, **changes):
        self.status = evolve(self.status, **changes)

    def step(self):
        children = [v.Child(key, *child) for key, child in self.children.items()]
        status = evolve(self.status, children=children, at_work=self.work is not None)
        self.story.append(action := decide(status))
        assert action == decide(status), "a decision depends on the status alone"
        match action:
            case v.Record():
                self.record(action, status)
            case v.Forget(keys) | v.StopChildren(keys):
                for key in keys:
                    progress, stopped = self.children.pop(key)
                    assert progress == "heard" if isinstance(action, v.Forget) else stopped
            case v.Prepare() | v.Examine() | v.RunCheck() | v.Land():
                assert not (status.busy or status.at_work or status.stop_asked)
                assert isinstance(action, v.Prepare) == self.is_pending
                assert all(other.is_ready for other in status.dependencies), (
                    "a job waits for those it follows"
                )
                assert not isinstance(action, v.Land) or self.work_is_good(), "only good work lands"
                self.work = action
            case v.HandOver(provider):
                assert not status.busy
                self.set(provider=provider, held=False)
            case v.Wait(seconds):
                assert seconds > 0
                return self.let_something_happen(action)
        return True

    def work_is_good(self):
        job, ended = self.status.job, self.status.ended
        return ended.outcome == "completed" and (not job.until or self.last_check == 0) and not self.doubtful

    def record(self, record, status):
        job = record.job
        assert (job is None) == (status.job is None), "an ended job stays ended"
        if job:
            assert not isinstance(self.work, v.Land), "a job waits for its landing"
            assert job.turns <= job.max_turns
            self.work = None
        for body in record.events:
            if isinstance(body, events.JobChecked):
                self.last_check = body.status
            elif isinstance(body, events.JobContinued) and body.reason == "check_changed":
                assert not status.memory.warned and record.memory.warned, "the agent is told once"
            elif isinstance(body, events.JobEnded):
                assert self.ending is None and body.reason and body.message and not status.busy
                assert body.outcome != "done" or self.work_is_good()
                assert (body.reason == "landed") == self.landed, "a job whose work has landed says so"
                self.ending = body
        if record.stop:
            self.stop()
        if record.prompt:
            job = self.start_turn(record, status)
        elif self.is_pending:
            assert job.outcome or status.result == v.Prepared(), "a job starts only from the work it follows"
            self.set(busy=job.is_open, turns=["turn 1"] * job.is_open, queue=["next"])
        self.set(job=job if job and job.is_open else None, memory=record.memory, result=None, restarted=False)

    def start_turn(self, record, status):
        assert not status.busy, "one turn at a time"
        turn_id, job = f"turn {len(status.turns) + 1}", record.job
        if job:
            assert not status.stop_asked, "nothing is sent after a Stop"
            assert status.elapsed < (job.max_time or math.inf) and status.spent.cost < (
                job.max_cost or math.inf
            )
            assert turn_id == f"turn {job.turns + job.other_turns}", "the job and `undo` show one number"
        if isinstance(child := record.prompt, v.Child):
            assert self.children[child.key] == ("finished", False) and not status.held
            self.children[child.key], self.hearing = ("queued", False), child.key
            self.results[child.key] += 1
        self.last_check = None
        self.set(busy=True, held=False, ended=None, turns=[*status.turns, turn_id])
        return job and evolve(job, turn_id=turn_id)

    def stop(self):
        self.children = {key: (progress, True) for key, (progress, _) in self.children.items()}
        self.cancelling = self.status.busy
        self.set(stop_asked=True)
        if self.is_pending:
            self.set(queue=["next"], ended=events.TurnEnded("cancelled", False, False))

    def let_something_happen(self, wait):
        """Returns False if nothing is left that would ever wake the runner."""
        random, status = self.random, self.status
        working = [key for key, (progress, _) in self.children.items() if progress == "working"]
        due = [self.end_turn] * status.busy + [lambda: self.end_work(wait.give_up)] * bool(self.work)
        due += [lambda: self.finish(random.choice(working))] * bool(working)
        awaited = [other for other in status.dependencies if not (other.is_ready or other.failure)]
        due += [lambda: self.end_other_job(random.choice(awaited))] * bool(awaited and self.is_pending)
        due += [lambda: self.pass_time(wait.seconds)] * (
            wait.seconds < math.inf and (not due or random.random() < 0.1)
        )
        if not due:
            return False
        self.pass_time(min(random.random(), wait.seconds))
        if (luck := random.random()) < 0.04:
            self.stop()
        elif luck < 0.1 and not self.landed:
            self.work = None
            self.set(restarted=True, result=None)
        elif luck < 0.25 and status.busy and not self.cancelling:
            self.children[f"task {len(self.story)}"] = "working", False
        else:
            random.choice(due)()
        return True

    def pass_time(self, seconds):
        counted = 0 if self.is_pending else seconds + 1e-6
        self.set(now=self.status.now + seconds + 1e-6, elapsed=self.status.elapsed + counted)

    def end_other_job(self, other):
        ended = evolve(other, **{"is_ready": True} if self.random.random() < 0.9 else {"failure": "failed"})
        self.set(dependencies=[ended if one is other else one for one in self.status.dependencies])

    def finish(self, key):
        self.children[key] = "finished", self.children[key][1]

    def end_turn(self):
        reason = self.random.choice([None] * 10 + FAILURES)
        outcome = "cancelled" if self.cancelling else "failed" if reason else "completed"
        error = Problem(reason, "It failed.") if outcome == "failed" else None
        if self.hearing:
            self.children[self.hearing] = "heard", False
        self.hearing, self.cancelling = None, False
        self.set(
            busy=False,
            held=bool(error) and reason in FAILURES[:2],
            ended=events.TurnEnded(outcome, False, True, error=error),
            ended_at=self.status.now,
            spent=v.Spent(0, self.status.spent.cost + self.random.random()),
        )

    def end_work(self, giving_up):
        if isinstance(self.work, v.Prepare):
            self.set(result=v.Prepared(None if self.random.random() < 0.9 else "It conflicts."))
        elif isinstance(self.work, v.Land):
            self.landed = self.random.random() < (0.3 if giving_up else 0.7)
            repair = "Resolve it." if self.work.may_repair and self.random.random() < 0.7 else None
            unchecked = bool(self.status.job.until) and not self.landed and self.random.random() < 0.2
            self.last_check = None if unchecked else self.last_check
            self.set(result=v.Landed(self.landed, "It is over.", repair, unchecked))
        elif isinstance(self.work, v.Examine):
            blocked, empty = (self.random.random() < 0.05 for _ in range(2))
            self.doubtful, tree = blocked or empty, "same" if self.lazy else str(self.status.turns)
            self.set(result=v.Examined("BLOCKED: no" if blocked else "Done.", v.Work(tree, empty, self.lazy)))
        else:
            checked = v.Checked(self.random.choice([0, 0, 1, 1, 1, 127]), "output")
            if checked.status == 0 and self.random.random() < 0.4:
                second = v.Checked(self.random.choice([0, 1, 1, None]), "output")
                checked = evolve(checked, files=["Makefile"], second=second)
            self.set(result=checked)
        self.work = None


def run(seed):
    world = World(Random(seed))
    try:
        assert any(not world.step() for _ in range(2000)), "the decisions come to an end"
        assert world.ending, "a job always ends"
        assert world.status.held or not world.children, "each child is heard or stopped"
        assert set(world.results.values()) <= {1}, "a result is given once"
    except AssertionError as failure:
        failure.add_note(f"Seed {seed}, after: " + "\n".join(map(repr, world.story[-5:])))
        raise
    return world.ending.reason


def test_every_job_ends_once_and_every_child_is_heard_or_stopped():
    assert set(map(run, range(1000))) >= {
        *("check_passed", "completed", "landed", "not_landed", "stopped", "check_unusable"),
        *("max_turns", "max_time", "max_cost", *FAILURES),
        *("check_changed", "nothing_changed", "no_progress", "blocked", "dependency_failed"),
    }


@pytest.mark.parametrize("cause", [{"stop_asked": True}, {"archived": True}, {"elapsed": 9}])
def test_job_whose_work_has_landed_is_done_whatever_came_meanwhile(cause):
    job = Job(job_id="job", state="landing", started=0, turns=1, max_time=5, land=True)
    status = v.SessionStatus(now=0, provider="own", job=job, at_work=True, **cause)
    assert decide(status) == v.Wait(give_up=True)
    assert decide(evolve(status, at_work=False, result=v.Landed(True, "Landed."))).job.outcome == "done"
