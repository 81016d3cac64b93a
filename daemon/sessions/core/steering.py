"""Steering: a text is offered to the running turn, and becomes the next prompt if the turn does not take it.

    The agent                                 The session records
    takes it, or is slow to answer            `turn.steered`
    takes it, and ends with the text unread   `turn.steered`, and a note that goes ahead of the next prompt
    refuses, finishes or exits first          `turn.queued`, ahead of the queue
    is killed first, or never says which      `turn.steered`, with a warning

No event is recorded until the agent answers, so the text appears once. The client's call waits for that
event, by the text's key. The last case keeps the agent from getting the text twice: as with a prompt, what
may have been acted on is never sent again.
"""

from attrs import evolve

from ....protocol import events
from ....protocol.methods import TurnStart
from ....protocol.transcript import text_of
from ....providers.interface import Steer, Steered
from .state import Offer, Running, State
from .step import Step

ANSWER_SECONDS = 5
_UNREAD = "The user sent this during your last turn, which ended before you read it:"


def offer_with(state: State, key: str | None) -> Offer | None:
    """The open offer that has this key."""
    return next((offer for offer in state.offers.values() if key is not None and offer.key == key), None)


def begin(step: Step, request: TurnStart) -> None:
    state = step.state
    offer = Offer(request.prompt, request.key, request.author, answer_by=step.now + ANSWER_SECONDS)
    state.provisional, state.queue = False, state.queue.released()
    if isinstance(state.turn, Running) and state.profile.steerable:
        ref = f"steer-{state.orders_seen + len(state.outbox) + 1}"
        state.offers, step.must_sync = {**state.offers, ref: offer}, True
        step.send(Steer(ref, state.turn.id, request.prompt))
    else:
        _queue(step, offer)


def answered(step: Step, report: Steered) -> None:
    """A refusal of a text that is recorded as taken changes nothing: the text stays unread."""
    state = step.state
    if (offer := state.offers.get(report.ref)) is None or (offer.taken and not report.taken):
        return
    if not offer.taken:
        (_record if report.taken else _queue)(step, offer)
    if report.taken and report.unread:
        state.offers = {**state.offers, report.ref: Offer(offer.prompt, taken=True)}
    else:
        state.offers = {ref: other for ref, other in state.offers.items() if ref != report.ref}
    if report.unconfirmed:
        _warn_unconfirmed(step, "The agent finished without confirming the steering text")


def tick(step: Step, at: float) -> None:
    """A hung agent must not keep the client waiting. The text is in its input, like one that it has taken."""
    for ref, offer in step.state.offers.items():
        if offer.answer_by <= at:
            answered(step, Steered(ref, taken=True, unread=True))


def take_back(step: Step) -> None:
    """The agent's turn is over, and all that it said has been heard. It has read none of the open offers."""
    state = step.state
    for ref in state.offers:
        answered(step, Steered(ref, taken=False))
    if state.offers:
        texts = [text_of(block) for offer in state.offers.values() for block in offer.prompt]
        state.offers, state.unread = {}, "\n".join([_UNREAD, *texts])


def keep_unread(step: Step) -> None:
    """Call this as the turn ends. Until then, the agent's activity would clear the note."""
    if note := step.state.unread:
        step.state.notes, step.state.unread = (*step.state.notes, note), None
        title = "The turn ended before the agent read the steering text, so it goes with the next prompt"
        step.notice("steer_unread", "warning", title)


def give_up(step: Step) -> None:
    """The agent will not be heard again, and may have read the open offers."""
    if step.state.offers:
        for ref in step.state.offers:
            answered(step, Steered(ref, taken=True))
        _warn_unconfirmed(step, "The agent was stopped before it confirmed the steering text")


def _warn_unconfirmed(step: Step, title: str) -> None:
    step.notice(
        "steer_unconfirmed", "warning", title, "It may not have read the text. Send it again if need be."
    )


def drop(step: Step) -> None:
    """The queue is being dropped, so no open offer may run as a prompt later."""
    if offers := step.state.offers:
        step.state.offers = {ref: evolve(offer, dropped=True) for ref, offer in offers.items()}


def _record(step: Step, offer: Offer) -> None:
    state = step.state
    assert state.turn
    split = None
    if state.message and state.message[1] is None:
        # This agent does not name its messages, so its answer would join the last one.
        split, state.message = state.message[2], None
    step.record(events.TurnSteered(offer.prompt, offer.key, offer.author, split), state.turn.id)


def _queue(step: Step, offer: Offer) -> None:
    """Make the text the next prompt."""
    state, turn_id = step.state, step.new_id("turn")
    step.record(events.TurnQueued(offer.prompt, offer.key, None, offer.author, was_steering=True), turn_id)
    if offer.dropped:
        step.record(events.TurnEnded("cancelled", forced=False, delivered=False), turn_id)
    else:
        state.queue = state.queue.with_unsteered(turn_id, state.turn.id if state.turn else None)
