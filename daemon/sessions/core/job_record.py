"""Stores what `daemon.jobs` has decided. The machine only keeps a job's record, and never acts on it."""

from attrs import evolve

from ....protocol.errors import Reason, Refused
from ....protocol.events import Event
from . import conditions, steering, turns
from .endings import drop_queued
from .inputs import RecordJob
from .step import Step


def record(step: Step, request: RecordJob, precedent: Event | None) -> None:
    state, job, old = step.state, request.job, step.state.profile.job
    continues = old is not None and old.job_id == job.job_id
    if old and old.is_open and not continues:
        raise Refused(Reason.BUSY, "The session has a job already. Wait for that job, or cancel it.")
    if precedent or (request.turn and steering.offer_with(state, request.turn.key)):
        raise Refused(Reason.KEY_CONFLICT, "Another prompt has taken the key of the job's next turn.")
    if job.turn_id in state.queue and not job.is_open:
        drop_queued(step, [job.turn_id])
    state.queue_held &= not request.release_queue
    for body in request.events:
        step.record(body)
    if request.turn:
        job = evolve(job, turn_id=turns.admit(step, request.turn, first=continues))
    step.amend_profile(job=job, job_notes=request.notes)
    step.must_sync = True
    if not job.is_open:
        state.last_completed = job.outcome == "done"
        conditions.settle(step, [job.job_id], completed=state.last_completed)
