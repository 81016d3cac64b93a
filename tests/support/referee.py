"""Checks the guarantees from what the state machine emits. It never looks at the machine's state.

The referee plays the journal, the clients and the process table: all that it knows, it has learnt
from the inputs that were given and from the events and effects that came out.
"""

import math

from turnkeeper.daemon.sessions.core import step as effects
from turnkeeper.protocol import events
from turnkeeper.providers import interface as orders

GRACE, QUIET, ANSWER = 2, 0.25, 5
CLOSED = ("completed", "failed", "cancelled")


class Referee:
    def __init__(self):
        self.now = 0.0
        self.seq = 0
        self.landmarks = {}
        self.unanswered = {}

        self.accepted, self.waiting, self.ended, self.delivered = [], [], {}, set()
        self.slot = None
        self.interrupting = False
        #: For the turn in the slot: when it must have ended, when it was confirmed, when it last spoke.
        self.stop_by, self.confirmed_at, self.active_at = math.inf, None, None

        self.generation, self.opening = 0, None
        #: None, "starting", "ready", "dying" (a kill is under way) or "stuck".
        self.process = None
        self.announced = False
        self.conversed = self.digest_owed = False
        self.setting = None
        #: All the orders for this process, and how many of them its holder has said that it has.
        self.orders, self.orders_received = [], 0
        self.mode = self.chosen_mode = None

        #: The steering texts, by their keys: what the agent is known to have done with each, and for those
        #: that were sent, the order. `ahead` has the turns of those that became prompts.
        self.fates, self.offered, self.ahead = {}, {}, []
        #: The texts that were sent and have no event yet, those of them that a Stop of everything has
        #: dropped, and the unread texts that the next prompt must carry.
        self.unsettled, self.dropped, self.owed = {}, set(), set()
        #: The texts that the turn in the slot has left unread. They are owed once it has ended.
        self.unread = set()

        self.tools, self.approvals = {}, {}
        #: The refs of the approvals that the agent still waits on.
        self.unheard = set()

    @property
    def listening(self):
        return self.process in ("starting", "ready")

    @property
    def open_approvals(self):
        return [id for id, approval in self.approvals.items() if "answer" not in approval]

    @property
    def ahead_keys(self):
        return [key for key, turn in self.ahead if turn not in self.ended]

    def judge(self, step):
        kills = any(isinstance(effect, effects.Kill) for effect in step.effects)
        for event in step.events:
            self.seq += 1
            assert event.seq == self.seq, "8: events are numbered without gaps"
            self._event(event, step, kills)
        spent = [
            e.body for e in step.events if isinstance(e.body, events.ApprovalResolved) and e.body.option_id
        ]
        for effect in step.effects:
            self._effect(effect, spent)
        assert not spent, "6: the agent hears the answer that was recorded"
        assert self.now < self.stop_by, "2: a cancel ends the turn within the grace window"
        assert all(self.now < by for by in self.unsettled.values()), "a steering text is settled in time"
        assert self.dropped.isdisjoint(self.ahead_keys), "1: a dropped text does not run"
        if not self.listening:
            assert not self.unsettled, "nor does a steering text stay open without a process"
            assert not self.open_approvals, "6: an approval does not outlive its process"
            assert all(tool["status"] in CLOSED for tool in self.tools.values()), "7: nor does an open call"

    def _mark(self, kind, name, event):
        assert (kind, name) not in self.landmarks, f"1, 6, 9: there is one {kind} for {name}"
        self.landmarks[kind, name] = event

    def _event(self, event, step, kills):
        turn = event.turn_id
        assert turn not in self.ended, "1: nothing follows a turn's end"
        match body := event.body:
            case events.TurnSteered(key=key):
                assert step.must_sync and turn == self.offered[key].turn_id == self.slot
                assert self.fates[key] != "refused", "9: a text that the agent never took is not lost"
                self._mark("key", key, event)
                del self.unsettled[key]
            case events.TurnQueued(key=key) if key in self.fates:
                assert self.fates[key] == "refused", "9: a text that may have been read is not sent again"
                self._mark("key", key, event)
                self.unsettled.pop(key, None)
                self.accepted.append(turn)
                earlier = [self.waiting.index(other) for _, other in self.ahead if other in self.waiting]
                self.waiting.insert(max(earlier, default=-1) + 1, turn)
                self.ahead.append((key, turn))
            case events.TurnQueued(key=key):
                assert step.must_sync, "8: a prompt is synced"
                self.accepted.append(turn)
                self.waiting.insert(0 if self.interrupting else len(self.waiting), turn)
                if key:
                    self._mark("key", key, event)
            case events.TurnStarted():
                assert self.slot is None, "1: one turn at a time"
                assert turn == self.waiting.pop(0), "1: turns start in order"
                self.slot = turn
            case events.TurnCancelling():
                assert turn == self.slot and turn in self.delivered
                assert self.stop_by == math.inf, "2: a repeated cancel changes nothing"
                self.stop_by = self.now + GRACE
            case events.TurnEnded():
                self._turn_ended(event, kills)
            case events.Message():
                assert turn == (self.slot if self.slot in self.delivered else None), (
                    "3: text is in its own turn"
                )
            case events.Tool():
                self._tool(body, turn)
            case events.ApprovalRequested(approval_id=id, tool_id=tool):
                assert id not in self.approvals and self.tools[tool]["status"] not in CLOSED
                self.approvals[id] = {"turn": turn, "tool": tool, "generation": self.generation}
                self.tools[tool]["asked"] = True
            case events.ApprovalResolved(id, option):
                assert step.must_sync, "6: an answer is on disk before the agent hears it"
                self._mark("approval.resolved", id, event)
                self.approvals[id]["answer"] = option
                if option == "allow":
                    assert self.approvals[id]["generation"] == self.generation and self.listening
                    self.tools[self.approvals[id]["tool"]]["allowed"] = True
            case events.ProcessStarted(generation, _, context):
                assert generation == self.generation and self.process == "starting"
                assert (context == "new") == (not self.conversed), "4: lost context is announced"
                if context == "rebuilt":
                    assert any(isinstance(e.body, events.Notice) for e in step.events), "4: with a notice"
                    self.digest_owed = True
                self.process, self.announced, self.mode = "ready", True, None
            case events.ProcessExited():
                assert self.process is None and self.announced, "10: an exit is recorded only with proof"
                self.announced = False

    def _turn_ended(self, event, kills):
        turn, ended = event.turn_id, event.body
        self._mark("turn.ended", turn, event)
        self.ended[turn] = ended
        assert ended.delivered == (turn in self.delivered)
        assert all(t["status"] in CLOSED for t in self.tools.values() if t["turn"] == turn), (
            "7: calls are closed"
        )
        assert all(self.approvals[id]["turn"] != turn for id in self.open_approvals), "6: approvals lapse"
        if turn != self.slot:
            self.waiting.remove(turn)
            return
        assert not self.unsettled, "1: a steering text is settled by the end of its turn"
        self.owed, self.unread = self.owed | self.unread, set()
        stopping = self.stop_by < math.inf
        assert not (stopping and ended.outcome == "completed"), "2: a cancelled turn is not called complete"
        if ended.forced:
            assert kills or not self.listening, "2: a forced stop kills"
        elif stopping and not kills:
            assert self.confirmed_at is not None, "2: an agent that never confirmed is killed"
            assert self.now >= self.active_at + QUIET, "2: and so is one that is not quiet"
        self.slot, self.stop_by, self.confirmed_at = None, math.inf, None

    def _tool(self, patch, turn):
        tool = self.tools.setdefault(patch.tool_id, {"turn": turn, "status": None})
        assert not (patch.status and tool["status"] in CLOSED), "7: a closed call stays closed"
        tool["status"] = patch.status or tool["status"]
        if patch.status == "in_progress" and tool.get("asked"):
            tool["allowed"] = True
        if patch.synthetic:
            never_ran = tool.get("asked") and not tool.get("allowed")
            assert patch.execution == ("never_ran" if never_ran else "may_have_run"), "7: it says which"

    def _effect(self, effect, spent):
        if isinstance(effect, effects.Deliver | effects.Send):
            self.orders.append(effect)
        match effect:
            case effects.Spawn(generation, opening):
                assert self.process is None and not self.announced, "3: never two processes"
                assert generation > self.generation, "3: each process has its own generation"
                assert not (opening.resume and self.digest_owed), "4: an empty conversation is not resumed"
                self.generation, self.opening, self.process = generation, opening, "starting"
                self.orders, self.orders_received = [], 0
            case effects.Kill(generation):
                assert generation == self.generation and self.process not in (None, "dying")
                self.process, self.setting = "dying", None
                self.unheard.clear()
            case effects.Deliver(turn, with_digest, notes):
                told = {line for note in notes for line in note.split("\n")} & self.fates.keys()
                assert told == self.owed, "9: a note has the texts that were never read, until it is acted on"
                assert turn == self.slot and self.process == "ready"
                assert turn not in self.delivered, "9: a prompt is sent once"
                assert with_digest == self.digest_owed, (
                    "4: the digest is sent while it is owed, and only then"
                )
                assert self.chosen_mode in (None, self.mode), "the chosen mode is in force"
                self.delivered.add(turn)
                self.conversed = True
            case effects.Send(order):
                assert self.listening, "3: nothing is written to a replaced process"
                if isinstance(order, orders.Steer):
                    key = order.blocks[0]["text"]
                    assert key not in self.offered, "9: a steering text is sent once"
                    assert order.turn_id == self.slot and self.stop_by == math.inf
                    self.offered[key], self.fates[key] = order, "sent"
                    self.unsettled[key] = self.now + ANSWER
                if isinstance(order, orders.SetOption):
                    self.setting = order
                if isinstance(order, orders.Answer):
                    assert order.ref in self.unheard, "6: the agent hears one answer"
                    self.unheard.remove(order.ref)
                    if order.option_id:
                        assert spent and spent.pop().option_id == order.option_id, "6: a recorded one"
            case effects.Reply(None):
                pass  # The client that asked went with an earlier daemon.
            case effects.Reply(ticket, result):
                assert ticket in self.unanswered, "a command is answered once"
                on_success = self.unanswered.pop(ticket)
                if on_success and not isinstance(result, Exception):
                    on_success()
