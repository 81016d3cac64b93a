"""Breaks each rule of the state machine in a copy of the source, and expects the property test to fail.

Run it with `make mutants`. Each entry is a rule, a file in daemon/sessions/core, and a text with its replacement.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent

# fmt: off
MUTANTS = [
    ("1: one turn at a time", "turns", "state.turn is None and (turn_id :=", "(turn_id :="),
    ("1: prompts run in order", "queue", "[*self.turns, turn_id]", "[turn_id, *self.turns]"),
    ("1: an interrupt goes first", "queue", "[turn_id, *self.turns]", "[*self.turns, turn_id]"),
    ("1: a dropped prompt ends too", "endings", "for turn_id in turn_ids:", "for turn_id in ():"),
    ("1: only its own ending ends a turn", "turns", "case Running(report.turn_id):", "case Running():"),
    ("1: a crash ends the turn", "generations", 'case _:\n            end_turn', 'case None:\n            end_turn'),
    ("1: a failed start holds the queue", "endings", "state.queue = state.queue.paused()", "pass"),
    ("1: a new prompt releases the queue", "turns", "state.queue = state.queue.released()", "pass"),
    ("2: the deadline ends the turn", "turns", "step.now + grace,", "step.now + 2 * grace,"),
    ("2: the agent gets its window", "turns", "step.now + grace,", "step.now + grace / 2,"),
    ("2: a forced stop kills", "turns", "    retire(step, reason)\n", ""),
    ("2: force skips the window", "turns", "    if request.force:\n", "    if False:\n"),
    ("2: activity restarts the quiet", "turns", "if isinstance(state.turn, Settling):", "if False:"),
    ("2: a late confirmation gets its quiet", "turns", "max(deadline, quiet_at)", "deadline"),
    ("2: a quiet agent is kept", "turns", "if tool_open and step.rules.cancel_leaves_tools_running", "if True"),
    ("2: a second Stop is inert", "turns", "case Running(turn_id):", "case Running(turn_id) | Cancelling(turn_id):"),
    ("2: a stale id is inert", "turns", '"cancelled")\n        return []', '"cancelled")\n        named = None'),
    ("3: no spawn before proof", "generations", "case None:", "case None | Stopping():"),
    ("3: no spawn while stuck", "generations", "case None:", "case None | Stuck():"),
    ("3: old generations are ignored", "machine", "generation == state.generation and ", ""),
    ("3: so is a retired process", "machine", " and isinstance(step.state.process, (Starting, Ready))", ""),
    ("3: so is an old kill", "generations", "report.generation != state.generation or ", ""),
    ("3: start-up output has no turn", "state", " or isinstance(self.turn, Preparing)", ""),
    ("4: lost context is announced", "generations", '"new" if state.memory == "none" else "rebuilt"', '"new"'),
    ("4: the digest is needed", "generations", 'state.memory = "journal"', "pass"),
    ("4: until it is acted on", "generations", 'if state.memory == "none":', "if True:"),
    ("4: and no longer", "turns", 'state.notes = "agent", None', "state.notes = state.memory, None"),
    ("4: the mode is restored", "generations", "config_options.restore(step, state.profile.chosen)", "pass"),
    ("5: a step works on a copy", "step", "State(*_field_values(state))", "state"),
    ("5: reject refuses", "turns", 'request.if_busy == "reject"', "False"),
    ("6: only offered options", "tool_calls", "if request.option_id not in kinds:",
     "if kinds.setdefault(request.option_id, '') is None:"),
    ("6: the first answer wins", "tool_calls", "if resolved.option_id == request.option_id:", "if True:"),
    ("6: an answer closes it", "tool_calls", "step.state.approvals = _without(step.state.approvals, approval_id)", "pass"),
    ("6: the answer is synced", "step", "    events.ApprovalResolved,\n", ""),
    ("6: Stop answers approvals", "turns", 'tool_calls.lapse_approvals(step, turn_id, "cancel")', "pass"),
    ("6: and those asked after it", "tool_calls", "if isinstance(state.turn, Cancelling | Settling):", "if False:"),
    ("6: approvals end with the turn", "endings", 'tool_calls.lapse_approvals(step, turn.id, "daemon")', "pass"),
    ("7: calls close with the turn", "endings", "tool_calls.close_tools(step, turn.id,", "print(step, turn.id,"),
    ("7: or with the process", "endings", "tool_calls.close_tools(step, None,", "print(step, None,"),
    ("7: closed calls stay closed", "tool_calls", "tool, update, None)}", "tool, update, update.status)}"),
    ("7: an allowed call may have run", "tool_calls", "_mark_allowed(step, step.state.approvals[approval_id])", "pass"),
    ("11: orders are kept", "step", "self.state.outbox += (order,)", "pass"),
    ("11: and sent again", "restarts", "step.effects += state.outbox", "pass"),
    ("11: unless they arrived", "restarts", "_forget_orders(state, request.orders_seen)", "pass"),
    ("11: a Stop keeps its deadline", "state", "deadline: float = math.inf\n    repeat_at",
     "deadline: float = field(default=math.inf, metadata=UNWRITTEN)\n    repeat_at"),
    ("8: prompts are synced", "step", "    events.TurnQueued,\n", ""),
    ("8: a restart closes the turn", "restarts", 'end_turn(step, "failed" if problem', 'dict(a="failed" if problem'),
    ("8: the queue is stored", "../actor/snapshot", "_changed_queue(state.queue.turns, before.queue.turns)", "()"),
    ("9: a key runs once", "machine", "case methods.TurnStart() if precedent:", "case methods.TurnStart() if False:"),
    ("9: and for one prompt", "turns", "earlier != request.prompt", "False"),
    ("9: a steering text is offered once", "turns", "offer := steering.offer_with(step.state, request.key)", "offer := None"),
    ("9: and recorded once", "steering", "    if not offer.taken:", "    if True:"),
    ("9: one that may have been read is not sent again", "endings", "steering.give_up(step)", "steering.take_back(step)"),
    ("1: one that a finished turn left is the next prompt", "turns", "steering.take_back(step)", "pass"),
    ("1: so is one that an exit left", "generations", "if report.exited or report.refused:", "if False:"),
    ("1: such prompts keep their order", "queue", "(*earlier, turn_id)", "()"),
    ("1: and are dropped with the queue", "turns", "steering.drop(step)", "pass"),
    ("2: a turn that is stopping is not steered", "steering", "isinstance(state.turn, Running) and", "state.heard_turn_id and"),
    ("9: an unread text goes with the next prompt", "endings", "steering.keep_unread(step)", "pass"),
    ("8: an offer is synced", "steering", "ref: offer}, True", "ref: offer}, False"),
    ("11: an offer is stored", "state", "Offer] = field(factory=dict, metadata=AS_ROWS)",
     'Offer] = field(factory=dict, metadata={"unwritten": True})'),
    ("10: a crash kills the tree", "generations", "retire(step, problem.reason, problem)\n    if state.refusal",
     "state.process = None\n    if state.refusal"),
    ("10: so does shutting down", "restarts", 'retire(step, "shutdown")', "pass"),
    ("10: a restart kills again", "restarts", "if isinstance(process := state.process, Stopping):", "if False:"),
    ("10: survivors are not gone", "generations", "if not report.survivors:", "if True:"),
    ("10: suspend waits for proof", "machine", "if state.process is None:", "if True:"),
]
# fmt: on


def mutated(module, old, new):
    source = (ROOT / "daemon/sessions/core" / f"{module}.py").read_text()
    assert old in source, f"{module}.py no longer holds {old!r}"
    return source.replace(old, new, 1)


def fails(module, old, new, **variables):
    with tempfile.TemporaryDirectory() as folder:
        for package in ("daemon", "providers", "protocol"):
            shutil.copytree(ROOT / package, Path(folder, "turnkeeper", package))
        Path(folder, "turnkeeper", "daemon/sessions/core", f"{module}.py").write_text(
            mutated(module, old, new)
        )
        test = ROOT / "tests" / "daemon/sessions/core/test_properties.py"
        argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
        env = {**os.environ, "PYTHONPATH": folder, "NO_SHRINK": "1", **variables}
        status = subprocess.run(argv, env=env, cwd=folder, capture_output=True).returncode
    assert status in (0, 1), f"the copy with {new!r} does not run"
    return status == 1


def is_noticed(mutant):
    """A rule that another mostly covers for is broken only in rare histories, which take a longer run."""
    return fails(*mutant[1:]) or fails(*mutant[1:], EXAMPLES="3000")


def main():
    assert not fails("machine", "", ""), "the property test fails with nothing broken"
    missed = 0
    with ThreadPoolExecutor(2) as pool:
        for (rule, *_), noticed in zip(MUTANTS, pool.map(is_noticed, MUTANTS), strict=True):
            print("noticed" if noticed else "MISSED ", rule, flush=True)
            missed += not noticed
    print(f"{len(MUTANTS) - missed} of {len(MUTANTS)} noticed")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
