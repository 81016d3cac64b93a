"""Steering: a text is offered to the running turn, and becomes the next prompt if the turn does not take it.

    The agent                                 The session records
    takes it                                  `turn.steered`
    takes it, and ends with the text unread   `turn.steered`, and a note that goes ahead of the next prompt
    refuses, finishes or exits first          `turn.queued`, ahead of the queue
    is killed before it says which            `turn.steered`, with a warning

No event is recorded until the agent answers, so the text appears once. The last case keeps the agent from
getting it twice: as with a prompt, what may have been acted on is never sent again.
"""

from attrs import evolve, frozen

from ....protocol import events
from ....protocol.errors import Reason, Refused
from ....protocol.methods import TurnStart
from ....protocol.transcript import text_of
from ....providers.interface import Steer, Steered
from .state import Offer, Running, State, Ticket
from .step import Step

_UNREAD = "The user sent this during your last turn, which ended before you read it:"


@frozen
class Taken:
    """The reply to a `turn.start` whose text went to this turn. Otherwise the reply is the new turn's id."""

    turn_id: str


def key_conflict() -> Refused:
    return Refused(Reason.KEY_CONFLICT, "That key was used for a different prompt. Give this one a new key.")


def offer_with(state: State, key: str | None) -> str | None:
    """The ref of the open offer that has this key."""
    return next((ref for ref, offer in state.offers.items() if key is not None and offer.key == key), None)


def retry(step: Step, ticket: Ticket, request: TurnStart, ref: str) -> None:
    offer = step.state.offers[ref]
    if offer.prompt != request.prompt:
        raise key_conflict()
    step.state.offers = {**step.state.offers, ref: evolve(offer, tickets=(*offer.tickets, ticket))}


def begin(step: Step, ticket: Ticket, request: TurnStart) -> None:
    state, offer = step.state, Offer(request.prompt, request.key, tickets=(ticket,))
    state.provisional = state.queue_held = False
    if isinstance(state.turn, Running) and state.profile.steerable:
        ref = f"steer-{state.orders_seen + len(state.outbox) + 1}"
        state.offers, step.must_sync = {**state.offers, ref: offer}, True
        step.send(Steer(ref, state.turn.id, request.prompt))
    else:
        _queue(step, offer)


def answered(step: Step, report: Steered) -> None:
    state = step.state
    if (offer := state.offers.get(report.ref)) and not offer.taken:
        (_record if report.taken else _queue)(step, offer)
        state.offers = {**state.offers, report.ref: Offer(offer.prompt, taken=True)}
        if not (report.taken and report.unread):
            read(step, report.ref)


def read(step: Step, ref: str) -> None:
    step.state.offers = {
        other: offer for other, offer in step.state.offers.items() if other != ref or not offer.taken
    }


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
        step.state.offers = {}
        title = "The agent was stopped before it confirmed the steering text"
        advice = "It may not have read the text. Send it again if need be."
        step.notice("steer_unconfirmed", "warning", title, advice)


def drop(step: Step) -> None:
    """The queue is being dropped, so no open offer may run as a prompt later."""
    if offers := step.state.offers:
        step.state.offers = {ref: evolve(offer, dropped=True) for ref, offer in offers.items()}


def _record(step: Step, offer: Offer) -> None:
    state = step.state
    assert state.turn
    step.record(events.TurnSteered(offer.prompt, offer.key), state.turn.id)
    if state.message and state.message[1] is None:
        state.message = None  # This agent does not name its messages, so its answer would join the last one.
    for ticket in offer.tickets:
        step.reply(ticket, Taken(state.turn.id))


def _queue(step: Step, offer: Offer) -> None:
    """Make the text the next prompt, behind only the texts that became prompts in this way before it."""
    state, turn_id = step.state, step.new_id("turn")
    step.record(events.TurnQueued(offer.prompt, offer.key), turn_id)
    if offer.dropped:
        step.record(events.TurnEnded("cancelled", forced=False, delivered=False), turn_id)
    else:
        earlier = [queued for queued in state.queue if queued in state.unsteered]
        place = state.queue.index(earlier[-1]) + 1 if earlier else 0
        state.queue = [*state.queue[:place], turn_id, *state.queue[place:]]
        state.unsteered = (*earlier, turn_id)
    for ticket in offer.tickets:
        step.reply(ticket, turn_id)
