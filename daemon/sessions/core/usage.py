"""Adds agents' running totals of tokens and cost into the session's own, which never go down.

An agent's total starts again with each new conversation. When an agent resumes, it may go on from its
last reading, from what an earlier process saved, or from zero, and it does not say which. So the readings
at the last few resumes are kept, and a new reading counts from the highest one that is not above it.
"""

import math
from collections import Counter

from ....protocol import events
from ....protocol.text import JsonObject
from .state import State
from .step import Step

_READINGS_KEPT = 3


def _amount(cost: JsonObject | None) -> float | None:
    match cost:
        case {"amount": int(amount) | float(amount)} if 0 <= amount < math.inf:
            return amount
    return None


def _figures(usage: events.Usage) -> dict[str, float]:
    given = {"input": usage.input_tokens, "output": usage.output_tokens, "cost": _amount(usage.cost)}
    return {name: value for name, value in given.items() if value is not None and 0 <= value < 2**63}


def _readings(state: State) -> dict[str, list[float]]:
    if state.readings is None:  # The first release stored the agent's totals as the session's.
        return {name: [value] for name, value in _figures(state.usage or events.Usage()).items()}
    return dict(state.readings)


def _usage(latest: events.Usage, figures: dict[str, float], cost: JsonObject | None) -> events.Usage:
    read, written = (int(figures[name]) if name in figures else None for name in ("input", "output"))
    cost = {**(cost or {}), "amount": figures["cost"]} if "cost" in figures else None
    return events.Usage(latest.used, latest.size, cost, read, written)


def last_reported(state: State) -> events.Usage | None:
    """The usage of the agent's conversation, as the agent last counted it."""
    figures = {name: values[-1] for name, values in _readings(state).items()}
    return state.usage and _usage(state.usage, figures, state.usage.cost)


def note_start(state: State, *, resumed: bool) -> None:
    kept = _readings(state) if resumed else {}
    state.readings = {
        name: [*sorted(set(values))[-_READINGS_KEPT:], values[-1]] for name, values in kept.items()
    }


def record(step: Step, report: events.Usage) -> None:
    state, readings = step.state, _readings(step.state)
    before = state.usage or events.Usage()
    totals, reported = _figures(before), _figures(report)
    if totals.get("cost") and (report.cost or {}).get("currency") != (before.cost or {}).get("currency"):
        reported.pop("cost", None)  # Two currencies cannot be added.
    for name, value in reported.items():
        totals.setdefault(name, 0)
        if value:  # An agent that fails may report zeros, which say nothing about its count.
            earlier = readings.get(name, [])
            start = max((reading for reading in earlier if reading <= value), default=0)
            totals[name] = round(totals[name] + value - start, 9)
            readings[name] = [*(reading for reading in earlier[:-1] if reading <= value), value]
    state.readings = readings
    job = state.profile.open_job
    if job and job.began is not None and state.heard_turn_id not in (None, job.turn_id):
        added = Counter(totals) - Counter(_figures(before))
        tokens, cost = state.profile.spent_beside_job
        step.amend_profile(spent_beside_job=(tokens + added["input"] + added["output"], cost + added["cost"]))
    usage = _usage(report, totals, report.cost if "cost" in reported else before.cost)
    if usage != state.usage:
        state.usage = usage
        step.record(usage, state.heard_turn_id)


def note_turn(step: Step, *, completed: bool) -> None:
    """A turn has ended. Remember which kinds of figure its provider reports."""
    state, profile = step.state, step.state.profile
    now, before = (_figures(usage or events.Usage()) for usage in (state.usage, state.usage_before_turn))
    seen = {"cost" if name == "cost" else "tokens" for name in now if now[name] != before.get(name)}
    kinds = sorted({*seen, *profile.reported_by.get(profile.provider, ())})
    # A turn that failed with nothing reported may not have reached the model.
    if (completed or seen) and kinds != profile.reported_by.get(profile.provider):
        step.amend_profile(reported_by={**profile.reported_by, profile.provider: kinds})
