"""`export`: a session's history as Markdown or JSON Lines."""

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
from ....protocol.events import Event
from ....protocol.text import JsonObject
from ...system.replace_file import replacing
from ..args.lookup import find, session_argument
from ..args.options import pass_target
from ..connect.autostart import Target
from ..render.display import Display, JsonDisplay
from ..terminal.text import Line, not_markdown, printable, write


class _Document(Display):
    """A transcript in Markdown. The agent's text is kept as it is; all else is quoted, escaped or fenced."""

    def __init__(self, session: JsonObject) -> None:
        super().__init__(transcript=True)
        created = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(session["created"]))
        write(f"# {not_markdown(session['title'] or session['sessionId'])}\n")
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
                write("\n" + "".join(f"- {not_markdown(line.text)}\n" for line in group))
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
