"""Shares what one session learns of its account's plan with all the others."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress

from ....protocol import events
from ....protocol.errors import Problem, Reason, Refused
from ....protocol.job_text import local_time
from ....protocol.jobs import LONGEST_LIMIT_RETRY, RESERVE
from ....providers.config.presets import login_variables
from ....providers.interface import Quota, Report
from ...store.spending import Account, MetLimit, Reading
from ..core.state import Profile
from . import environment
from .resources import Resources


def account_of(resources: Resources, profile: Profile) -> Account:
    """Two sessions of one provider have different accounts if their callers gave different logins."""
    provider = environment.providers_of(resources, profile).get(profile.provider)
    env = provider.command.env if provider else {}
    login = sorted((name, env[name]) for name in login_variables() & env.keys())
    return Account(profile.provider, hashlib.sha256(ascii(login).encode()).hexdigest()[:8])


async def note(
    resources: Resources, profile: Profile, reports: Sequence[Report], new: Sequence[events.Event]
) -> None:
    """Call this before the step is committed, so that whoever sees its events also sees the limit."""
    tables, now = resources.journal.spending, time.time()
    windows = [window for report in reports if isinstance(report, Quota) for window in report.windows]
    with suppress(Refused):  # A session that cannot share its limit has still met it.
        if windows:
            readings = [Reading(window.name, window.used, window.resets_at, now) for window in windows]
            await tables.note_readings(account_of(resources, profile), readings)
            resources.journal.tell_observers(profile.id)  # The session's job may have reached its reserve.
        for event in new:
            if not (isinstance(ended := event.body, events.TurnEnded) and ended.delivered):
                continue
            if ended.error and ended.error.reason == Reason.USAGE_LIMIT:
                earlier = tables.limit(account := account_of(resources, profile))
                goes_on = (
                    earlier and not earlier.resets_at and now - earlier.last_met < 2 * LONGEST_LIMIT_RETRY
                )
                first = earlier.first_met if earlier and goes_on else event.time
                resets_at = ended.error.resets_at if (ended.error.resets_at or 0) > now else None
                await tables.note_limit(account, MetLimit(ended.error.message, resets_at, first, event.time))
            elif ended.outcome == "completed" and tables.knows(profile.provider, windows=False):
                await tables.note_limit(account_of(resources, profile), None)


def limited_until(limit: MetLimit, first_retry: float) -> float:
    """With no reset time, each wait is as long as all the waits before it, and so the waits double."""
    wait = max(first_retry, min(limit.last_met - limit.first_met, LONGEST_LIMIT_RETRY))
    return limit.resets_at or limit.last_met + wait


def known_limit(resources: Resources, profile: Profile, first_retry: float) -> Problem | None:
    """Why a job should not use the session's provider now: its reserve, or a limit that a session met."""
    # A job's time to go on is rounded, and the limit that it has waited for must not seem to outlast that.
    tables, now = resources.journal.spending, time.time() + 0.01
    reserve = resources.providers.reserve(profile.provider)
    if not tables.knows(profile.provider, windows=bool(reserve)):
        return None
    try:
        account = account_of(resources, profile)
    except Refused:
        return None  # The agent cannot start either, and its turn will say why.
    low = [one for one in tables.readings(account, now) if one.resets_at and round(1 - one.used, 6) < reserve]
    if reserve and low:
        window, used, resets_at, _ = low[-1]
        cause = f"{profile.provider} has used {used:.0%} of its {window} window"
        rule = f"keeps {reserve:.0%} in reserve until {local_time(resets_at or now)}"
        return Problem(RESERVE, f"{cause}, and {rule}.", resets_at=resets_at)
    if (limit := tables.limit(account)) and (until := limited_until(limit, first_retry)) > now:
        return Problem(Reason.USAGE_LIMIT, limit.message, resets_at=until)
    return None
