"""Config options: taking a client's choices to the agent, and giving them to each new process.

Changes reach the agent in order, and a prompt waits for earlier changes, so no turn runs in a
mode that its client has already left.
"""

import math
from typing import Any

from attrs import evolve

from ....protocol import acp, events
from ....protocol.errors import Invalid, Problem, Reason, Refused
from ....protocol.text import JsonObject, clip, dumps
from ....providers.interface import OptionSet, SetOption
from ....providers.shapes import NEVER_ASKS, asking_mode, unsandboxed
from .endings import end_turn, retire
from .state import Change, Profile, Ready, Starting, Ticket
from .step import Step

ANSWER_SECONDS = 30.0


def _validation_error(options: list[JsonObject], name: str, value: Any) -> str | None:
    if (option := acp.find_option(options, name)) is None:
        offered = ", ".join(option["id"] for option in options) or "none"
        return f"The agent has no config option `{clip(name)}`. It offers: {clip(offered)}."
    if isinstance(value, str) and value and acp.takes_any_value(option):
        return None
    allowed = acp.choices(option)
    accepted = [*allowed, option.get("currentValue")]
    if any(value == choice and type(value) is type(choice) for choice in accepted):
        return None
    offered = ", ".join(map(dumps, allowed))
    return f"`{clip(name)}` cannot be {clip(dumps(value))}. Choose one of: {clip(offered, 2000)}."


def _id_of(options: list[JsonObject], name: str) -> str:
    option = acp.find_option(options, name)
    return option["id"] if option else name


def _names_to_set(values: JsonObject) -> tuple[str, ...]:
    # None is never sent. It only forgets a choice, so a client can drop a value that is no longer offered.
    return tuple(name for name, value in values.items() if value is not None)


def configure(step: Step, ticket: Ticket, values: JsonObject) -> None:
    for name in _names_to_set(values):
        if error := _validation_error(step.state.profile.options, name, values[name]):
            raise Invalid(error)
    step.state.changes += (Change(values, _names_to_set(values), ticket=ticket),)


def restore(step: Step, values: JsonObject) -> None:
    """Queue these values to be set again, ahead of any change that a client has asked for."""
    restorations = (Change({name: values[name]}, (name,), restoring=True) for name in _names_to_set(values))
    step.state.changes = (*restorations, *step.state.changes)


def level_problem(profile: Profile, level: str) -> Problem | None:
    """Why the agent cannot be held to this `approve` level, if it cannot."""
    if level not in ("none", "reads") or _current(profile.options, "mode") != NEVER_ASKS:
        return None
    cause = f"{profile.provider} never asks for approval, so `--approve {level}` could not stop it"
    return Problem(Reason.INVALID_PARAMS, f"{cause}. Choose another agent or level.")


def fit_to_level(step: Step, choosing: JsonObject) -> None:
    """Set the options that the session's `approve` level needs, unless a client has chosen them."""
    profile = step.state.profile
    if not isinstance(step.state.process, Ready):
        return
    chosen = {_id_of(profile.options, name): value for name, value in (profile.chosen | choosing).items()}
    queued = _leave_own_sandbox(step, chosen) if profile.sandbox else _allow_writing(step, chosen)
    # Rules and levels see only what the agent asks about. In a sandbox, `all` is only the default.
    asks = profile.approve != "all" or profile.sandbox
    for name, value in asking_mode(profile.options).items() if asks else ():
        held_back = _current(profile.options, name) in (value, "plan", "dontAsk")
        if not (held_back or name in queued or chosen.get(name) is not None):
            restore(step, {name: value})


def _leave_own_sandbox(step: Step, chosen: JsonObject) -> JsonObject:
    """Ubuntu lets no sandbox run inside another. Returns the values that it has queued."""
    profile = step.state.profile
    values = {name: value for name, value in unsandboxed(profile.options).items() if chosen.get(name) is None}
    if profile.approve != "all":
        values.pop(_id_of(profile.options, "mode"), None)  # Such a mode does not ask.
    restore(step, values)
    return values


def _allow_writing(step: Step, chosen: JsonObject) -> JsonObject:
    """A level that allows edits does nothing for a read-only agent. Let it write, or say that it cannot.

    Returns the values that it has queued.
    """
    profile = step.state.profile
    needed = {o["id"]: value for o in profile.options if (value := acp.dig(o, "_meta", acp.TO_WRITE))}
    if profile.approve not in ("edits", "all") or needed.items() <= chosen.items():
        return {}
    words = " ".join(f"{name}={value}" for name, value in needed.items())
    kept = {name for name, value in needed.items() if chosen.get(name) not in (None, value)}
    if not kept:
        restore(step, needed)
        title = f"Set {words}, so that the agent can change files and still asks"
        step.notice("setting", "info", title, "To keep it read-only, choose those options yourself.")
        return needed
    if all(chosen[name] == _current(profile.options, name) for name in kept):
        title = f"The agent is read-only, so `--approve {profile.approve}` may have nothing to allow"
        step.notice("setting", "warning", title, f"To let it change files, set {words}.")
    return {}


def _current(options: list[JsonObject], name: str) -> Any:
    return (acp.find_option(options, name) or {}).get("currentValue")


def _record_options(step: Step, options: list[JsonObject]) -> None:
    if options != step.state.profile.options:
        step.amend_profile(options=options)
        step.record(events.Config(options), step.state.heard_turn_id)


def options_reported(step: Step, options: list[JsonObject]) -> None:
    """A mode that the agent enters by itself replaces the chosen one, so that it outlasts the process."""
    state, mode = step.state, acp.find_option(options, "mode")
    if mode and isinstance(state.process, Ready):
        value, profile = mode.get("currentValue"), state.profile
        being_set = {_id_of(options, name) for change in state.changes for name in change.todo}
        switched = _current(profile.options, "mode") not in (None, value)
        if switched and mode["id"] not in being_set and value in acp.choices(mode):
            chosen = {_id_of(options, name): old for name, old in profile.chosen.items()}
            step.amend_profile(chosen=chosen | {mode["id"]: value})
    _record_options(step, options)


def _show(step: Step, values: JsonObject) -> None:
    """With no process, the options show the values that the next process will be given."""
    options = step.state.profile.options
    for name, value in values.items():
        options = acp.with_value(options, _id_of(options, name), value)
    _record_options(step, options)


def advance(step: Step) -> None:
    state = step.state
    while state.changes and not state.changes[0].sent and not isinstance(state.process, Starting):
        change, options = state.changes[0], state.profile.options
        if not change.todo:
            _complete(step, change)
        elif not isinstance(state.process, Ready):
            # No process is started just for this change: the next process gets the values as it starts.
            _show(step, {name: change.values[name] for name in change.todo})
            _keep_fallbacks(step, change.todo)
            _complete(step, change)
        elif error := _validation_error(options, name := change.todo[0], change.values[name]):
            _fail(step, Problem(Reason.INVALID_PARAMS, error))
        else:
            option = acp.find_option(options, name)
            assert option
            order = SetOption(option["id"], change.values[name])
            undo = {**change.undo, name: option.get("currentValue")}
            sent = evolve(change, sent=order, undo=undo, deadline=step.now + ANSWER_SECONDS)
            state.changes = (sent, *state.changes[1:])
            step.send(order)
    if state.process is None and not state.profile.archived:
        _show(step, state.profile.chosen)


def option_set(step: Step, report: OptionSet) -> None:
    state = step.state
    if not state.changes or (change := state.changes[0]).sent != report.order:
        return
    if report.refusal is None:
        rest = evolve(change, todo=change.todo[1:], sent=None, deadline=math.inf)
        state.changes = (rest, *state.changes[1:])
        _take_fallback(step, report.order.id)
    else:
        message = f"The agent refused to set `{report.order.id}`: {report.refusal}"
        _fail(step, Problem(Reason.INVALID_PARAMS, message))


def tick(step: Step, at: float) -> None:
    if step.state.changes and (change := step.state.changes[0]).deadline <= at:
        message = f"The agent did not confirm `{change.todo[0]}` within {ANSWER_SECONDS:g} s. Try again."
        _fail(step, Problem(Reason.AGENT_ERROR, message), may_yet_apply=True)


def _complete(step: Step, change: Change) -> None:
    step.state.changes = step.state.changes[1:]
    if not change.restoring:
        profile = step.state.profile
        merged = [*profile.chosen.items(), *change.values.items()]
        chosen = {_id_of(profile.options, name): value for name, value in merged}
        step.amend_profile(chosen={name: chosen[name] for name in _names_to_set(chosen)})
        step.must_sync = True
        step.reply(change.ticket)


def _fail(step: Step, problem: Problem, *, may_yet_apply: bool = False) -> None:
    state = step.state
    change, state.changes = state.changes[0], state.changes[1:]
    name, options = change.todo[0], state.profile.options
    if not change.restoring:
        step.reply(change.ticket, Refused.because(problem))
        restore(step, {done: value for done, value in change.undo.items() if may_yet_apply or done != name})
    elif state.awaiting_ready:
        retire(step, Reason.START_FAILED, problem)
        end_turn(step, "failed", error=Problem(Reason.START_FAILED, problem.message))
    elif _id_of(options, name) == _id_of(options, "mode") and state.heard_turn_id is None:
        # Fail the turn, because the agent's default mode may allow more than the chosen mode.
        message = f"The chosen mode could not be restored. {problem.message} Set another, or null, to go on."
        retire(step, Reason.START_FAILED, problem := Problem(Reason.START_FAILED, message))
        end_turn(step, "failed", error=problem)
    else:
        step.notice("setting", "warning", f"Could not restore the setting `{clip(name)}`", problem.message)
        if not may_yet_apply and state.profile.chosen.get(name) == change.values[name]:
            _give_up_choice(step, name)


def _keep_fallbacks(step: Step, names: tuple[str, ...]) -> None:
    profile = step.state.profile
    earlier = {id: profile.chosen.get(id) for id in (_id_of(profile.options, name) for name in names)}
    step.amend_profile(fallbacks=earlier | profile.fallbacks)


def _take_fallback(step: Step, name: str) -> Any:
    if name not in (fallbacks := step.state.profile.fallbacks):
        return None
    step.amend_profile(fallbacks={id: value for id, value in fallbacks.items() if id != name})
    return fallbacks[name]


def _give_up_choice(step: Step, name: str) -> None:
    """The agent has refused a choice, so the one before it holds again, or else the agent's own."""
    chosen = step.state.profile.chosen | {name: _take_fallback(step, name)}
    step.amend_profile(chosen={id: chosen[id] for id in _names_to_set(chosen)})
    restore(step, {name: chosen[name]})
