"""Repairs any history so that every API accepts it. Pure, deterministic, and linear in the history's length.

One invalid message makes every later request fail. So the same rules are applied in three places: to a
new reply (`admit`), and to a loaded log and each request (`repair`).
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Sequence

from attrs import evolve

from .history import Assistant, Call, Content, Execution, Item, Part, Result, Text, Thinking, User, made_up

# Each of these is the strictest of the APIs' rules.
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
NAME_LENGTH = 64


def _fresh_id(id: str, taken: dict[str, int]) -> str:
    """Return `id` if it is valid and unused, else a new id. `taken` counts reuses, to keep this fast."""
    fresh = id
    while fresh in taken or not _ID.fullmatch(fresh):
        taken[id] = taken.get(id, 0) + 1
        fresh = "call_" + hashlib.sha256(f"{taken[id]} {id}".encode(errors="replace")).hexdigest()[:24]
    taken[fresh] = 0
    return fresh


def valid_name(name: str) -> str:
    return _NOT_IN_NAME.sub("_", name)[:NAME_LENGTH] or "unnamed"


def _valid_call(call: Call, taken: dict[str, int]) -> Call:
    id, name = _fresh_id(call.id, taken), valid_name(call.name)
    if id == call.id:
        return call if name == call.name else evolve(call, name=name)
    return evolve(call, id=id, name=name, given_id=call.given_id or call.id or None)


def _blank(part: Part | Content) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def admit(message: Assistant, taken: dict[str, int]) -> Assistant | None:
    """The message with valid, unique ids and nothing empty in it; None if that leaves nothing to say."""
    parts = [
        _valid_call(part, taken) if isinstance(part, Call) else part
        for part in message.parts
        if not _blank(part)
    ]
    # The APIs reject a message that ends in reasoning.
    while parts and isinstance(parts[-1], Thinking):
        parts.pop()
    return evolve(message, parts=tuple(parts)) if parts else None


def _with_content(item: User | Result, otherwise: str) -> User | Result:
    parts = tuple(part for part in item.parts if not _blank(part)) or (Text(otherwise),)
    return item if parts == item.parts else evolve(item, parts=parts)


def repair(
    history: Sequence[Item], started: Container[str], finish: Callable[[Result], Result]
) -> list[Item]:
    """Return a history in which each call has exactly one result, and each result follows its call.

    `started` holds the calls that were dispatched. Each made-up result is passed through `finish`.
    """
    # A result can only answer the last assistant message before it, however often its id is reused.
    rounds: list[tuple[Assistant, list[Result], list[User]]] = [(Assistant(()), [], [])]
    for item in history:
        if isinstance(item, Result):
            rounds[-1][1].append(item)
        elif isinstance(item, User):
            rounds[-1][2].append(item)
        elif item.parts:
            rounds.append((item, [], []))

    repaired: list[Item] = []
    taken: dict[str, int] = {}
    for written, results, users in rounds:
        if message := admit(written, taken):
            if not repaired:
                repaired.append(User((Text("(The start of the conversation is missing.)"),)))
            repaired.append(message)
            answers: dict[str, deque[Result]] = defaultdict(deque)
            for result in results:
                answers[result.id].append(result)
            for before, call in zip(written.calls, message.calls, strict=True):
                if answers[before.id]:
                    result = answers[before.id].popleft()
                    renamed = result if result.id == call.id else evolve(result, id=call.id)
                    repaired.append(_with_content(renamed, "(no output)"))
                else:
                    execution: Execution = "may_have_run" if before.id in started else "never_ran"
                    repaired.append(
                        finish(made_up(call.id, execution, "The agent stopped with no result for it."))
                    )
        repaired += (_with_content(user, "(empty message)") for user in users)
    return repaired
