"""Reads what an agent said last, in a turn or about its work."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import trio

from ...protocol import events
from ...protocol.transcript import text_of
from ..store.journal import Journal


async def _newest_first(journal: Journal, session_id: str, before: int) -> AsyncGenerator[events.Event, None]:
    while found := journal.page(session_id, 0, before, 250, True).events():
        for event in reversed(found):
            yield event
        before = found[0].seq
        await trio.lowlevel.checkpoint()


async def last_message(journal: Journal, session_id: str, ending_seq: int) -> str:
    """What the agent said last in the turn. Text after a tool call counts as a new message."""
    chunks, wanted = list[str](), None
    async with aclosing(_newest_first(journal, session_id, ending_seq)) as history:
        async for event in history:
            match event.body:
                case events.Message("agent", message_id, content) if wanted in (None, message_id):
                    wanted = message_id
                    chunks.append(text_of(content))
                case events.Message("agent") | events.TurnStarted():
                    break
                case events.Tool(title=str()) if chunks:
                    break
    return "".join(reversed(chunks))


async def summary(journal: Journal, session_id: str) -> str:
    """The agent's last message about the work that has yet to land. Repairs of a landing do not count."""
    first, last = 0, journal.last_seq(session_id)
    for event in reversed(journal.job_history.marked(session_id, events.LandingEnded.type, first, last)):
        assert isinstance(event.body, events.LandingEnded)
        if event.body.outcome == "landed":
            first = event.seq
            break
        last = event.seq if event.body.outcome in ("conflict", "check_failed") else last
    match journal.job_history.marked(session_id, events.TurnEnded.type, first, last):
        case [*_, events.Event(seq=seq, body=events.TurnEnded(outcome="completed"))]:
            return await last_message(journal, session_id, seq)
    return ""
