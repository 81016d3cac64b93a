"""`logs` and `export`: what a session has done."""

import io
import re
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, redirect_stdout
from itertools import groupby
from pathlib import Path

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.events import Event
from ....protocol.text import JsonObject
from ...system.replace_file import replacing
from ..args.lookup import find, session_argument
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..connect.feed import Feed, last_ending, open_requests
from ..follower import Follower
from ..render import asking
from ..render.display import Display, JsonDisplay, display_for
from ..terminal.text import Line, one_line, printable, remark, show_json, write


@click.command()
@session_argument()
@click.option("-f", "--follow", is_flag=True, help="Go on showing what happens, until Ctrl-C.")
@click.option("--stderr", is_flag=True, help="Show the end of the agent's stderr instead.")
@json_option
@pass_target
def logs(target: Target, name: str, follow: bool, stderr: bool, as_json: bool) -> None:
    """Show a session's history."""
    with target.connect() as client:
        session = find(client, name)
        if stderr:
            _show_stderr(client, session, follow, as_json)
            return
        display = display_for(session["sessionId"], as_json=as_json, transcript=True)
        if follow:
            with closing(Feed(target, client, session, 0)) as feed:
                sys.exit(Follower(feed, display).follow())
        with closing(display):
            for event in client.history(m.SessionHistory(session["sessionId"])):
                display.show(Event.from_json(event))
                display.clear_footer()
            for request in () if as_json else open_requests(client, session):
                display.present(request, whole_form=True)
                display.tell(asking.how_to_answer(request, target.program))


def _appended(before: str, now: str) -> str:
    """The text appended to `before` to make `now`. Both are tails, so `now` may have lost the start."""
    start = 0
    while not now.startswith(before[start:]):
        start += 1
    return now[len(before) - start :]


def _show_stderr(client: Client, session: JsonObject, follow: bool, as_json: bool) -> None:
    request, shown = m.SessionStderr(session["sessionId"]), ""
    text = client.call(request)["text"]
    if not text and not session["process"]:
        # The daemon keeps the tail only while the agent is awake, and in the error of a turn that failed.
        error = (last_ending(client, session) or {}).get("error") or {}
        text = error.get("stderr") or ""
    if not text and not follow and not as_json:
        remark(Line("There is no stderr from this session's agent.", "dim"))
    while True:
        added, shown = _appended(shown, text), text or shown
        if as_json and (added or not follow):
            show_json({"sessionId": session["sessionId"], "text": added}, indent=None)
        elif added:
            write(printable(added).strip("\n") + "\n")
        if not follow:
            return
        time.sleep(0.5)
        text = client.call(request)["text"]


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_<\[&#~])", r"\\\1", one_line(text))


class _Document(Display):
    """A transcript in Markdown. The agent's text is kept as it is; all else is quoted, escaped or fenced."""

    def __init__(self, session: JsonObject) -> None:
        super().__init__(transcript=True)
        created = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(session["created"]))
        write(f"# {_escaped(session['title'] or session['sessionId'])}\n")
        self._answering = False
        keys = {"Session": "sessionId", "Provider": "provider", "Directory": "cwd"}
        facts = {label: session[key] for label, key in keys.items()} | {"Created": created}
        self.tell(Line(f"{label}: {value}") for label, value in facts.items())

    def _quote(self, prompt: str) -> None:
        self.end_message()
        write("\n## You\n\n> " + printable(prompt.strip("\n")).replace("\n", "\n> ") + "\n\n## Agent\n")

    def _say(self, text: str) -> None:
        if text and not self._answering:
            self._answering = True
            write("\n")
        super()._say(text)

    def end_message(self) -> None:
        super().end_message()
        self._answering = False

    def _tool_runs(self, tool: object) -> None:
        pass

    def tell(self, lines: Iterable[Line]) -> None:
        for margin, group in groupby(lines, key=lambda line: line.margin):
            self.end_message()
            if not margin:
                write("\n" + "".join(f"- {_escaped(line.text)}\n" for line in group))
                continue
            text = printable("\n".join(line.text for line in group))
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            write(f"\n{fence}{'diff' if text.startswith('--- ') else 'text'}\n{text}\n{fence}\n")


@click.command()
@session_argument()
@click.option(
    "--format",
    "kind",
    type=click.Choice(["markdown", "jsonl"], case_sensitive=False),
    help="Default: markdown, or jsonl for a FILE that ends in .jsonl.",
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
@pass_target
def export(target: Target, name: str, kind: str | None, output: Path | None, as_json: bool) -> None:
    """Write a session out as Markdown or JSON Lines."""
    if as_json and kind == "markdown":
        raise click.UsageError("Give --json or --format markdown, not both.")
    as_json = (
        as_json or kind == "jsonl" or (not kind and output is not None and output.suffix.lower() == ".jsonl")
    )
    with target.connect() as client, ExitStack() as stack:
        session = find(client, name)
        if output and str(output) != "-":
            # A pipe or a device, such as /dev/stdout, cannot be replaced.
            if output.is_file() or not output.exists():
                output = stack.enter_context(replacing(output))
            stack.enter_context(redirect_stdout(stack.enter_context(output.open("w", encoding="utf-8"))))
        elif isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with closing(JsonDisplay(session["sessionId"]) if as_json else _Document(session)) as display:
            whole = m.SessionHistory(session["sessionId"], after=0, before=session["lastSeq"] + 1)
            for event in client.history(whole):
                display.show(Event.from_json(event))
