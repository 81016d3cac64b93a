"""`approvals`, `approve`, `deny` and `answer`: list and answer the agents' open requests."""

from collections.abc import Iterator
from typing import TypeVar

import click

from ....protocol import events, forms
from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.text import JsonObject, clip, dumps
from ..args.lookup import complete_session, completer, find, sessions
from ..args.options import assignments, json_and_target
from ..connect.autostart import Target
from ..connect.feed import open_requests, waiting_events
from ..render import asking
from ..render.event_lines import call_details, option_name, tool_title
from ..terminal.text import Line, failure, hint, one_line, show, show_json, show_result, warn

R = TypeVar("R", events.ApprovalRequested, events.QuestionAsked)


def _waiting(client: Client) -> list[JsonObject]:
    return list(sessions(client, state="waiting"))[::-1]


@completer
def _complete_waiting(client: Client, *_: object) -> dict[str, str]:
    return {session["sessionId"]: session["title"] or "" for session in _waiting(client)}


_request_argument = click.argument("name", metavar="ID", shell_complete=_complete_waiting)


def _find_request(client: Client, name: str, kind: type[R]) -> tuple[str, R]:
    """Find an open request by its id, or by its session if the session has only one of this kind."""
    noun = "approval" if kind is events.ApprovalRequested else "question"
    for session in _waiting(client):
        for request in open_requests(client, session):
            if isinstance(request, kind) and events.id_of(request) == name:
                return session["sessionId"], request
    if name.startswith(f"{noun}-"):
        raise failure(f"No {noun} `{clip(name)}` is waiting. It may have been answered, or have lapsed.")
    session = find(client, name)
    requests = [request for request in open_requests(client, session) if isinstance(request, kind)]
    if len(requests) == 1:
        return session["sessionId"], requests[0]
    ids = ", ".join(map(events.id_of, requests))
    fault = f"has {len(requests)} {noun}s waiting. Give one's id: {ids}" if ids else f"waits for no {noun}"
    raise failure(f"Session {session['sessionId']} {fault}. `turnkeeper approvals` shows all that waits.")


@click.command()
@click.argument("name", metavar="[ID]", required=False, shell_complete=complete_session)
@json_and_target
def approvals(target: Target, name: str | None, as_json: bool) -> None:
    """Show the approvals and questions that wait for you."""
    with target.connect() as client:
        waiting = _waiting(client) if name is None else [find(client, name)]
        if as_json:
            show_json(
                [{"sessionId": s["sessionId"], **e} for s in waiting for e in waiting_events(client, s)]
            )
            return
        requests = [(session, request) for session in waiting for request in open_requests(client, session)]
    for number, (session, request) in enumerate(requests):
        about = [session["sessionId"], session["provider"], session["title"], session["cwd"]]
        show(*[""][:number], Line(one_line(" · ".join(filter(None, about))), "bold"))
        show(*asking.request_lines(request), *asking.how_to_answer(request, target.program))
    if not requests:
        hint("Nothing waits for you.")


def _decide(
    target: Target,
    name: str,
    kind: str,
    option: str | None,
    as_json: bool,
    *,
    save: bool = False,
    message: str | None = None,
) -> None:
    with target.connect() as client:
        session_id, request = _find_request(client, name, events.ApprovalRequested)
        chosen = asking.of_kind(request, kind) if option is None else asking.choose(request, option)
        # `deny --option 1` must never allow the call.
        if chosen is None or (kind.startswith("reject") and not asking.rejects(chosen)):
            offered = "".join(
                f"\n{n}. {option_name(o)} ({o.get('kind')})" for n, o in enumerate(request.options, 1)
            )
            wanted = f"single `{kind}` option" if option is None else f"option `{clip(option)}` for that"
            raise failure(f"The agent offers no {wanted}. Choose one with --option NUMBER:{offered}")
        if save and asking.rejects(chosen):
            raise click.UsageError("--save goes only with an option that allows the call.")
        answer = {"sessionId": session_id, "approvalId": request.approval_id, "optionId": chosen["optionId"]}
        answering = m.ApprovalAnswer(session_id, request.approval_id, chosen["optionId"], message)
        saved = {"saved": client.call(m.RuleSave(session_id, request.approval_id))} if save else {}
        result = client.call(answering)
    summary = f"{option_name(chosen)}: {tool_title(request)}"
    show_result(as_json, answer | result | saved, summary, *call_details(request), *_saved_lines(**saved))
    if str(chosen.get("kind")).endswith("always"):
        lasts = "The agent remembers this. Most forget it when their process ends, as at a suspend."
        hint(lasts + " `approve --save` writes a rule that lasts." * kind.startswith("allow"))
    if message and not request.takes_message:
        advice = f"Tell it with: {target.program} send {session_id} TEXT"
        warn(f"This agent's protocol has no room for a reason, so it was only logged. {advice}")


def _saved_lines(saved: m.SavedRules | None = None) -> Iterator[Line]:
    if saved:
        yield Line(f"Saved in {saved['path']}:" if saved["rules"] else "The rules allow it already.")
        for rule in saved["rules"]:
            yield Line(", ".join(f"{key} = {dumps(value)}" for key, value in rule.items()), "", "  ")


_always = click.option("--always", is_flag=True, help="Have the agent remember the answer, if it offers to.")
_option = click.option("--option", metavar="NUMBER", help="Choose this option, by its number or its id.")


@click.command()
@_request_argument
@_always
@click.option("--save", is_flag=True, help="Also save the narrowest rule that allows it in this directory.")
@_option
@json_and_target
def approve(target: Target, name: str, always: bool, save: bool, option: str | None, as_json: bool) -> None:
    """Allow a tool call that waits, once.

    ID is the approval's id, or its session.
    """
    _decide(target, name, "allow_always" if always else "allow_once", option, as_json, save=save)


@click.command()
@_request_argument
@_always
@click.option("-m", "--message", metavar="TEXT", help="Tell the agent why, or what to do instead.")
@_option
@json_and_target
def deny(
    target: Target, name: str, always: bool, message: str | None, option: str | None, as_json: bool
) -> None:
    """Refuse a tool call that waits.

    ID is the approval's id, or its session.
    """
    _decide(target, name, "reject_always" if always else "reject_once", option, as_json, message=message)


@click.command()
@_request_argument
@click.argument("words", metavar="[VALUE | FIELD=VALUE...]", nargs=-1)
@click.option("--decline", is_flag=True, help="Give no answer, and let the agent go on.")
@json_and_target
def answer(target: Target, name: str, words: tuple[str, ...], decline: bool, as_json: bool) -> None:
    """Answer an agent's question.

    ID is the question's id, or its session. A VALUE alone goes in the first field. Give a choice by
    its number or its name, and several with commas between them.
    """
    if decline and words:
        raise click.UsageError("Give an answer or --decline, not both.")
    with target.connect() as client:
        session_id, question = _find_request(client, name, events.QuestionAsked)
        fields = forms.fields(question.requested_schema)
        if fields and not words and not decline:
            raise click.UsageError(
                f"Give the answer. `turnkeeper approvals {session_id}` shows the question."
            )
        named = (
            not words
            or not fields
            or ("=" in words[0] and (len(fields) > 1 or words[0].split("=")[0] in fields))
        )
        given = assignments(words) if named else {next(iter(fields)): " ".join(words)}
        content = {name: asking.field_value(fields.get(name, {}), text) for name, text in given.items()}
        id = question.question_id
        request = m.QuestionAnswer(session_id, id, content or None, "decline" if decline else "accept")
        result = {"sessionId": session_id, "questionId": id, "content": content, **client.call(request)}
    show_result(as_json, result, f"{'Declined' if decline else 'Answered'}: {question.message}")
