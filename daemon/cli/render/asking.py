"""Formats an agent's approvals and questions, and parses the user's answers. No I/O."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ....protocol import events, forms
from ....protocol import methods as m
from ....protocol.text import JsonObject, clip
from ..terminal.text import Line, one_line
from .event_lines import call_details, exact, option_name

_SHORTHANDS = {"y": "allow_once", "yes": "allow_once", "n": "reject_once", "no": "reject_once"}
_TRUTHS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class NotAnAnswer(Exception):
    pass


def of_kind(request: events.ApprovalRequested, kind: str) -> JsonObject | None:
    """The only option of this kind, or None. If there are several, "yes" does not say which is meant."""
    options = [option for option in request.options if option.get("kind") == kind]
    return options[0] if len(options) == 1 else None


def rejects(option: JsonObject) -> bool:
    """False for an option of an unknown kind, which might allow the call."""
    return str(option.get("kind")).startswith("reject")


def choose(request: events.ApprovalRequested, typed: str) -> JsonObject | None:
    """The option that `typed` names by number, by id, or as yes or no. None if that is unclear."""
    typed = typed.strip().lower()
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    if typed in numbered:
        return numbered[typed]
    if typed in _SHORTHANDS:
        return of_kind(request, _SHORTHANDS[typed])
    named = [option for option in request.options if option["optionId"].lower() == typed]
    return named[0] if len(named) == 1 else None


def truth(typed: str) -> bool | str:
    return _TRUTHS.get(typed.strip().lower(), typed)


def _choice(field: JsonObject, typed: str) -> Any:
    offered, word = forms.choices(field), typed.strip().casefold()
    # A choice whose value or title is the typed number wins over the choice at that position.
    matches = [value for value, _ in offered if value == typed]
    matches += (value for value, title in offered if word in (str(value).casefold(), title.casefold()))
    matches += (value for number, (value, _) in enumerate(offered, 1) if word == str(number))
    return matches[0] if matches else typed


def field_value(field: JsonObject, typed: str) -> Any:
    """Convert `typed` to the field's type if possible. If not, `forms.objection` says what is wrong."""
    match field.get("type"):
        case "array":
            if (whole := _choice(field, typed)) in [value for value, _ in forms.choices(field)]:
                return [whole]
            return [_choice(field, item.strip()) for item in typed.split(",") if item.strip()]
        case "boolean":
            return truth(typed)
        case "integer" | "number" if not forms.choices(field):
            for kind in (int, float):
                with suppress(ValueError, OverflowError):
                    if math.isfinite(number := kind(typed)):
                        return number
    return _choice(field, typed)


def _field_lines(name: str, field: JsonObject) -> Iterator[Line]:
    about = " ".join(str(field[key]) for key in ("title", "description") if field.get(key))
    hint = {"array": " (several, with commas)", "boolean": " (y or n)"}.get(str(field.get("type")), "")
    yield Line(f"{name}{': ' if about else ''}{about}{hint}", "bold", "  ")
    for number, (_, title) in enumerate(forms.choices(field), 1):
        yield Line(f"{number}. {one_line(title)}", "", "    ")


def request_lines(request: events.Asked, *, whole_form: bool = True) -> Iterator[Line]:
    if isinstance(request, events.QuestionAsked):
        yield Line(f"The agent asks: {request.message}", "cyan")
        for name, field in forms.fields(request.requested_schema).items() if whole_form else ():
            yield from _field_lines(name, field)
        return
    title = exact(request.title or request.name or "a tool call")
    yield Line("The agent asks for approval" + (":" if "\n" in title else f": {title}"), "cyan")
    if "\n" in title:
        yield Line(title, "cyan", "  │ ")
    yield from call_details(request)
    if request.why:
        yield Line(f"Why: {one_line(request.why)}", "dim", "  ")
    for number, option in enumerate(request.options, 1):
        yield Line(f"{number}. {option_name(option)}", "", "  ")


def how_to_answer(request: events.Asked, program: str) -> Iterator[Line]:
    id = events.id_of(request)
    if isinstance(request, events.QuestionAsked):
        count = len(forms.fields(request.requested_schema))
        commands = [
            f"answer {id}{['', ' VALUE', ' FIELD=VALUE...'][min(count, 2)]}",
            f"answer {id} --decline",
        ]
    else:
        commands = [f"approve {id}" + ("" if of_kind(request, "allow_once") else " --option NUMBER")]
        commands += [f"deny {id}"] if of_kind(request, "reject_once") else []
    for lead, command in zip(["Answer with:", "or:"], commands, strict=False):
        yield Line(f"{lead:>12} {program} {command}", "dim")


class Interview:
    """Collects the user's answer to one request, a field at a time."""

    def __init__(self, session_id: str, request: events.Asked) -> None:
        self._session_id = session_id
        self.request = request
        self._schema = request.requested_schema if isinstance(request, events.QuestionAsked) else {}
        self._fields = list(forms.fields(self._schema).items())
        self._content: JsonObject = {}

    def next_field(self) -> list[Line]:
        return list(_field_lines(*self._fields[0])) if self._fields else []

    @property
    def label(self) -> str:
        if isinstance(request := self.request, events.QuestionAsked):
            return "Your answer (- declines): " if self._fields else "Your answer [y, n]: "
        shorthands = "".join(f", {key}" for key in "yn" if choose(request, key))
        return f"Your answer [1-{len(request.options)}{shorthands}]: "

    def take(self, typed: str) -> m.ApprovalAnswer | m.QuestionAnswer | None:
        """Take one typed line. Returns the whole answer, or None if there is another field to fill in."""
        if isinstance(request := self.request, events.ApprovalRequested):
            if option := choose(request, typed):
                return m.ApprovalAnswer(self._session_id, request.approval_id, option["optionId"])
            raise NotAnAnswer(
                f"`{clip(typed, 40)}` is none of the options." if typed else "Choose an option."
            )
        if typed.strip() == "-" or (not self._fields and truth(typed) is False):
            return m.QuestionAnswer(self._session_id, request.question_id, action="decline")
        if self._fields:
            name, field = self._fields[0]
            given = {name: field_value(field, typed)} if typed.strip() else {}
            if objection := forms.objection({**self._schema, "properties": {name: field}}, given):
                raise NotAnAnswer(objection)
            self._content |= given
            del self._fields[0]
        elif truth(typed) is not True:
            raise NotAnAnswer("Answer y or n.")
        return (
            None if self._fields else m.QuestionAnswer(self._session_id, request.question_id, self._content)
        )
