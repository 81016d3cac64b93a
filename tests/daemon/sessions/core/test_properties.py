"""Drives the state machine with commands, reports, timers and restarts in any order.

The rules here say what each input must lead to, and the referee checks the guarantees after every
step. `make mutants` breaks each rule in turn, to show that this notices.
"""

import copy
import itertools
import math
import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support.agent import OPTIONS
from support.daemon import prompt
from support.referee import GRACE, QUIET, Referee
from turnkeeper.daemon.sessions.actor import snapshot
from turnkeeper.daemon.sessions.core import inputs, machine, more_text, transitions
from turnkeeper.daemon.sessions.core.generations import LONGEST_BACKOFF
from turnkeeper.daemon.sessions.core.state import Preparing, Profile, Running, State
from turnkeeper.daemon.sessions.core.step import Reply, Rules
from turnkeeper.protocol import methods
from turnkeeper.protocol.errors import Problem, Refused
from turnkeeper.providers import interface as reports

MODE = {"id": "mode", "currentValue": "ask", "options": [{"value": "ask"}, {"value": "plan"}]}
TEXT = reports.Chunk("agent", None, {"type": "text", "text": "x"})
picks = st.integers(0, 3)
refs = st.sampled_from("ab")
seldom = st.sampled_from([False, False, False, True])


def latest(items, back):
    return items[-1 - back % len(items)]


def when(condition, **strategies):
    return lambda method: precondition(lambda self: condition(self.ref))(rule(**strategies)(method))


class Session(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ref = Referee()
        self.state = State(Profile("s", "p", "/", 0, options=[MODE]))
        self.rules = Rules(GRACE)
        self.numbers = itertools.count()
        self.items = {}
        self.steerable = False

    def take(self, input):
        before = copy.deepcopy(self.state) if isinstance(input, inputs.Command) else self.state
        try:
            step = machine.take(self.state, input, self.rules, self.ref.now, 0)
        finally:
            assert self.state == before, "5: nothing changes before it is committed"
        self.ref.judge(step)
        for item in snapshot.write(step.state, self.state).items:
            self.items[item.kind, item.name] = item
            if item.value is None:
                del self.items[item.kind, item.name]
            if item.name is None:
                self.items = {key: kept for key, kept in self.items.items() if kept.kind != item.kind}
        self.state = step.state
        if more_text.may_follow(self.state, input):
            self.compare_the_short_cut(input)
        return step

    def compare_the_short_cut(self, last):
        state, now, rules = self.state, self.ref.now + 0.01, self.rules
        more = inputs.AgentReports(last.generation, last.reports[-1:], state.batch + 1, state.orders_seen)
        if event := more_text.event_for(state, more, 0):
            step, short = machine.take(state, more, rules, now, 0), copy.copy(state)
            more_text.note_committed(short, more, rules.stall_after, now)
            assert (step.events, step.effects, step.state, step.must_sync) == ([event], [], short, False)
            assert short.deadline >= state.deadline

    def command(self, request, on_success=None):
        """The immediate reply, or the reason for the refusal."""
        ticket, landmark = next(self.numbers), inputs.precedent_of(request)
        self.ref.unanswered[ticket] = on_success
        try:
            self.last = self.take(inputs.Command(ticket, request, self.ref.landmarks.get(landmark)))
        except Refused as refusal:
            del self.ref.unanswered[ticket]
            return refusal.reason
        return next(
            (e.result for e in self.last.effects if isinstance(e, Reply) and e.ticket == ticket), None
        )

    def hear(self, *heard):
        listening = self.ref.listening
        step = self.take(inputs.AgentReports(self.ref.generation, list(heard)))
        assert listening or not (step.events or step.effects), "3: a retired process is not listened to"
        return step

    def act(self, report):
        ref = self.ref
        if ref.listening and ref.slot in ref.delivered:
            ref.active_at, ref.digest_owed = ref.now, False
            ref.owed = set()
        if ref.listening and isinstance(report, reports.Asked):
            ref.unheard.add(report.ref)
        return self.hear(report)

    def stop_reading(self):
        """The agent will read no more steering texts in this turn. Returns those that it took and left."""
        ref = self.ref
        left = {key for key, order in ref.offered.items() if order.turn_id == ref.slot}
        left = {key for key in left if ref.fates[key] != "read"}
        ref.fates |= dict.fromkeys(left, "refused")
        return {key for key in left - ref.unsettled.keys() if ref.landmarks["key", key].turn_id == ref.slot}

    def gone(self):
        assert self.ref.process is None, "10: the answer comes once the process is gone"

    # Clients

    @initialize(running=st.sampled_from([True, True, False]))
    def begin(self, running):
        if running:
            self.start("one", None, "queue")
            self.open(True)

    @rule(
        text=st.sampled_from(["one", "two"]),
        key=st.sampled_from([None, None, "k"]),
        if_busy=st.sampled_from(["queue", "reject", "interrupt"]),
    )
    def start(self, text, key, if_busy):
        ref = self.ref
        earlier, running = ref.landmarks.get(("key", key)), ref.slot
        ref.interrupting = if_busy == "interrupt"
        answer = self.command(methods.TurnStart("s", prompt(text), key, if_busy))
        if earlier:
            assert answer == (earlier.turn_id if earlier.body.prompt == prompt(text) else "key_conflict")
            assert ref.slot == running
        elif running and if_busy == "reject":
            assert answer == "busy"
        else:
            assert answer == ref.accepted[-1] and ref.slot
            if running and ref.interrupting:
                assert running in ref.ended or ref.stop_by < math.inf

    @rule(twice=st.booleans())
    def steer(self, twice):
        """A steering text is its own key."""
        ref, key = self.ref, f"text {next(self.numbers)}"
        running = ref.slot in ref.delivered and ref.stop_by == math.inf
        ref.fates[key] = "refused"
        self.command(request := methods.TurnStart("s", prompt(key), key, "steer"))
        assert self.last.must_sync and (key in ref.offered) == (running and self.steerable)
        assert (key in ref.unsettled) != (("key", key) in ref.landmarks)
        if twice:
            assert self.command(methods.TurnStart("s", prompt("other"), key, "steer")) == "key_conflict"
            self.command(request)
            assert not self.last.events

    @when(lambda ref: ref.accepted, back=st.none() | picks, all=seldom, force=seldom)
    def cancel(self, back, all, force):
        ref, running = self.ref, self.ref.slot
        named = None if back is None else latest(ref.accepted, back)
        stale, queued, generation = named in ref.ended, named in ref.waiting and not all, ref.generation
        if all and not stale:
            ref.dropped.update(ref.unsettled)
        self.command(methods.TurnCancel("s", named, all, force))
        if stale and running:
            assert not self.last.events and not self.last.effects[:-1], "a stale id touches no later turn"
        elif queued:
            assert named in ref.ended and ref.slot == running
        elif running:
            assert running in ref.ended or (ref.stop_by < math.inf and not force)
            assert not (force and ref.listening and ref.generation == generation), "2: force always kills"
            assert not (all and ref.waiting)
            assert not [id for id in ref.open_approvals if ref.approvals[id]["turn"] == running]

    @when(lambda ref: ref.approvals, back=picks, option=st.sampled_from(["allow", "deny", "other"]))
    def answer(self, back, option):
        id = latest(list(self.ref.approvals), back)
        earlier = self.ref.approvals[id].get("answer", "open")
        answer = self.command(methods.ApprovalAnswer("s", id, option))
        if earlier == "open":
            assert answer == ("invalid_params" if option == "other" else False)
        else:
            assert answer == (True if option == earlier else "already_resolved")
            assert answer is not True or not (self.last.events or self.last.effects[1:]), (
                "6: a repeat is inert"
            )

    @rule(mode=st.sampled_from(["ask", "plan"]))
    def configure(self, mode):
        self.command(
            methods.SessionConfigure("s", {"mode": mode}), lambda: setattr(self.ref, "chosen_mode", mode)
        )

    @when(lambda ref: ref.process)
    def suspend(self):
        running = self.ref.slot
        answer = self.command(methods.SessionSuspend("s"), self.gone)
        assert (answer == "busy") == bool(running)

    # The agent

    @when(lambda ref: ref.process == "starting", remembers=st.booleans(), plain=seldom)
    def open(self, remembers, plain=False):
        self.steerable = not plain
        resumed = remembers and self.ref.opening.resume is not None
        self.hear(reports.Spawned(100), reports.Opened("a", resumed, ("text",), steerable=not plain))

    @when(lambda ref: ref.offered, back=picks, fate=st.sampled_from(["read", "unread", "refused"]))
    def answer_steering(self, back, fate):
        ref = self.ref
        order = ref.offered[key := latest(list(ref.offered), back)]
        if ref.listening and order.turn_id == ref.slot and ref.fates[key] in ("sent", "unread"):
            ref.fates[key] = fate
            self.hear(reports.Steered(order.ref, fate != "refused", unread=fate == "unread"))
            assert key not in ref.unsettled

    @when(lambda ref: ref.process)
    def say(self):
        listening = self.ref.listening
        assert len(self.act(TEXT).events) == listening, "4: text is recorded once"

    @when(lambda ref: ref.process, tool=refs, begins=st.booleans(), closes=st.booleans())
    def use_tool(self, tool, begins, closes):
        self.act(reports.ToolUpdate(tool, begins, "completed" if closes else "in_progress", {}))

    @when(lambda ref: ref.process, tool=refs)
    def hear_a_subagent(self, tool):
        self.act(reports.SubagentSaid(tool, "Subagent", "x"))

    @when(lambda ref: ref.process, tool=refs, begins=st.booleans())
    def ask(self, tool, begins):
        call = reports.ToolUpdate(tool, begins, None, {})
        self.act(reports.Asked(str(next(self.numbers)), call, OPTIONS))
        assert len(self.ref.unheard) == len(self.ref.open_approvals), "the agent waits only on what is open"
        if self.ref.stop_by < math.inf:
            assert all(self.ref.approvals[id]["turn"] is None for id in self.ref.open_approvals)

    @when(
        lambda ref: ref.delivered, back=st.sampled_from([0, 0, 1]), how=st.sampled_from(["end_turn", "error"])
    )
    def finish(self, back, how):
        ref = self.ref
        turn = latest([turn for turn in ref.accepted if turn in ref.delivered], back)
        running = ref.slot
        counts, stopping = turn == running and ref.listening, ref.stop_by < math.inf
        if counts and stopping and ref.confirmed_at is None:
            ref.confirmed_at = ref.active_at = ref.now
            ref.stop_by = max(ref.stop_by, ref.now + QUIET)
        if counts and not stopping and how == "end_turn":
            ref.digest_owed, ref.owed = False, set()
        if counts:
            ref.unread |= self.stop_reading()
        self.hear(reports.Finished(turn, how, Problem("agent_error", "") if how == "error" else None))
        assert (ref.slot != running) == (counts and not stopping), "1: only its own ending ends a turn"

    @when(lambda ref: ref.setting, refuses=seldom)
    def confirm_setting(self, refuses):
        order, self.ref.setting = self.ref.setting, None
        if not refuses:
            self.ref.mode = order.value
        self.hear(reports.OptionSet(order, "no" if refuses else None))

    @when(lambda ref: ref.listening, resuming=st.booleans(), exited=st.booleans())
    def die(self, resuming, exited=False):
        ref, running = self.ref, self.ref.slot
        starting = ref.process == "starting"
        resuming = resuming and starting and ref.opening.resume is not None
        if exited:
            ref.unread |= self.stop_reading()
        problem = Problem("start_failed" if starting else "agent_exited", "")
        self.hear(reports.Lost(problem, resuming, exited=exited))
        assert ref.process == "dying", "10: what is left of the tree is killed"
        assert resuming or running is None or running in ref.ended
        assert resuming or not (starting and running and ref.slot), "a failed start holds the queue"

    @when(lambda ref: ref.generation > 1, pick=picks)
    def stale_report(self, pick):
        ref, old = self.ref, self.ref.generation - 1
        heard = [TEXT, reports.Finished(ref.slot, "end_turn"), reports.Lost(Problem("agent_exited", ""))]
        step = self.take(inputs.AgentReports(old, [heard[pick]]) if pick < 3 else inputs.Killed(old))
        assert not step.events and not step.effects, "3: nothing from a replaced process counts"

    # The resources

    @when(lambda ref: ref.process == "dying", survives=seldom, reopen=st.booleans(), remembers=st.booleans())
    def finish_kill(self, survives, reopen, remembers):
        ref, running = self.ref, self.ref.slot
        ref.process = "stuck" if survives else None
        self.take(inputs.Killed(ref.generation, None, (100,) if survives else ()))
        if survives and running:
            assert ref.ended[running].error.reason == "process_stuck"
        if reopen and ref.process == "starting":
            self.open(remembers)

    @rule(seconds=st.sampled_from([0.125, 0.25, 1.875, 3]))
    def wait(self, seconds):
        ref, until = self.ref, self.ref.now + seconds
        while self.state.deadline <= until:
            ref.now, running = self.state.deadline, ref.slot
            believed = ref.confirmed_at is not None and ref.active_at + QUIET <= ref.now
            early = ref.now < ref.stop_by
            self.take(inputs.Tick(ref.now))
            assert self.state.deadline > ref.now
            if believed:
                assert not ref.ended[running].forced and ref.listening, "2: a quiet agent keeps its process"
            elif early and running in ref.delivered:
                assert ref.slot == running, "2: the agent is given its whole window"
        ref.now = until
        self.take(inputs.Tick(ref.now))

    def reload(self):
        stored = snapshot.write(self.state)
        self.state = snapshot.read(
            stored.profile, stored.activity, self.ref.seq, self.items.values(), stored.batch or 0
        )
        self.ref.unanswered.clear()
        return stored

    @when(lambda ref: ref.listening and not ref.unanswered, lost=picks)
    def adopt(self, lost):
        """A new daemon takes the process over. Its holder never got the last few orders."""
        ref = self.ref
        self.reload()
        received = max(ref.orders_received, len(ref.orders) - lost)
        request, ticket = inputs.Adopt(received, 0), next(self.numbers)
        step = machine.take(self.state, inputs.Command(ticket, request), self.rules, ref.now, 0)
        assert step.effects == [*ref.orders[received:], Reply(ticket, None)], "11: each order arrives once"
        assert not step.events, "11: the turn goes on"
        self.state, ref.orders_received = step.state, received

    @rule(orderly=st.booleans(), really=seldom)
    def restart(self, orderly, really):
        if not really:
            return
        ref, running = self.ref, self.ref.slot
        if orderly:
            self.command(inputs.Shutdown(), self.gone)
            assert ref.slot is None and not ref.listening
        stored = self.reload()
        if ref.process == "dying":
            ref.process = "stuck"  # The kill went with the daemon.
        if not stored.dormant:
            self.command(inputs.Recover(), self.gone)
        assert running is None or ref.ended[running].outcome == "interrupted", "8: the open turn is closed"
        assert ref.process in (None, "dying", "starting"), "10: the old tree is killed"

    # Common runs of the steps above, which chance alone would seldom string together

    @when(lambda ref: ref.process == "starting" and ref.slot)
    def fail_to_start_with_a_queue(self):
        self.start("one", None, "queue")
        self.die(False)

    @when(lambda ref: ref.slot in ref.delivered, delay=st.sampled_from([0, 1.875]), chatter=picks)
    def stop_and_confirm(self, delay, chatter):
        self.cancel(None, False, False)
        self.wait(delay)
        self.finish(0, "cancelled")
        for _ in range(chatter):
            self.wait(0.125)
            self.say()

    @when(lambda ref: ref.slot in ref.delivered and ref.listening and not ref.unanswered)
    def stop_and_restart(self):
        self.cancel(None, False, False)
        if self.ref.listening and not self.ref.unanswered:
            self.adopt(0)
        self.wait(GRACE)

    @when(lambda ref: ref.process == "ready" and ref.delivered, ask=st.booleans())
    def next_turn(self, ask):
        self.say()
        self.finish(0, "end_turn")
        self.use_tool("a", True, False)
        self.start("one", None, "queue")
        if ask:
            self.ask("a", False)

    @when(lambda ref: ref.slot in ref.delivered, then=st.sampled_from(["take", "drop", "exit", "adopt"]))
    def steer_as_the_turn_ends(self, then):
        self.steer(False)
        self.steer(False)
        if then == "take" and self.ref.offered:
            self.answer_steering(0, "unread")
        elif then == "drop":
            self.cancel(None, True, False)
        elif then == "exit" and self.ref.listening:
            self.die(False, exited=True)
        elif self.ref.listening and not self.ref.unanswered:
            self.adopt(1)
        self.finish(0, "end_turn")

    @when(lambda ref: ref.process == "ready", remembers=st.booleans())
    def replace_process(self, remembers):
        self.die(False)
        self.start("one", None, "queue")
        self.finish_kill(False, True, remembers)

    def teardown(self):
        """From any state, Stop frees the session, and the next prompt runs."""
        ref = self.ref
        self.cancel(None, True, False)
        self.wait(GRACE + QUIET)
        assert ref.ended.keys() == set(ref.accepted), "1: every accepted prompt ends"
        self.start("last", None, "reject")
        if ref.process == "dying":
            self.finish_kill(False, False, False)
        if ref.process is None:
            self.wait(LONGEST_BACKOFF)
        if ref.process == "starting":
            self.open(True)
        while ref.setting:
            self.confirm_setting(False)
        self.finish(0, "end_turn")
        assert ref.ended[ref.accepted[-1]].outcome == "completed"
        self.command(methods.SessionArchive("s"), self.gone)
        self.finish_kill(False, False, False)
        assert not ref.unanswered and self.state.dormant


SETTINGS = settings(
    max_examples=int(os.environ.get("EXAMPLES", 400)),
    stateful_step_count=50,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate] if "NO_SHRINK" in os.environ else list(Phase),
    report_multiple_bugs=False,
)


def test_guarantees_hold_through_the_transitions(monkeypatch):
    taken = set()

    class Watched(dict):
        def __contains__(self, move):
            taken.add(move)
            return super().__contains__(move)

    for name in ("TURN", "PROCESS"):
        monkeypatch.setattr(transitions, name, Watched(getattr(transitions, name)))
    run_state_machine_as_test(Session, settings=SETTINGS)
    # No agent here refuses a prompt, so none is sent twice. The tests of resuming cover that.
    assert {*transitions.TURN, *transitions.PROCESS} - taken == {(Running, Preparing)}
