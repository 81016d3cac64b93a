"""What `run` and `send` share: their options, making one prompt, and following its turn to the end."""

import base64
import fcntl
import math
import os
import stat
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import click
from attrs import evolve

from ....protocol import acp
from ....protocol import methods as m
from ....protocol.client import Client, Unreachable
from ....protocol.encoding import decode_text
from ....protocol.errors import Refused
from ....protocol.limits import CLIENT_MESSAGE_BYTES, MIB
from ....protocol.text import JsonObject, dumps
from ....providers.shapes import image_type
from ..args.environment import environment_options
from ..args.job_options import job_options, job_settings
from ..args.lookup import descendants, find_id
from ..args.new_session import config_for
from ..args.options import assignments, combined, json_option, timeout_option
from ..connect.autostart import Target
from ..connect.feed import Feed
from ..follower import JobFollower, TurnFollower
from ..render.display import display_for
from ..render.result import ResultDisplay, differing_files
from ..terminal.text import hint, one_line, show_json, show_result, warn

_IMAGE = click.Path(exists=True, dir_okay=False, path_type=Path)
turn_options = combined(
    click.option("--model", metavar="NAME", help="Use this model from now on."),
    click.option("--mode", metavar="NAME", help="Use this mode of the agent's from now on, such as plan."),
    click.option(
        "--set", "settings", metavar="NAME=VALUE", multiple=True, help="Set any option. May be repeated."
    ),
    click.option("--image", "images", type=_IMAGE, multiple=True, help="Attach an image. May be repeated."),
    click.option("-d", "--detach", is_flag=True, help="Print the session's id, and leave the turn running."),
    timeout_option("Stop the turn after this long."),
    click.option("--keep", is_flag=True, help="Leave the agent running, with all that it has started."),
    environment_options,
    job_options,
    click.option("--result-json", is_flag=True, help="Print only one JSON object, at the end."),
    json_option,
)

_MOST_PROMPT_BYTES = CLIENT_MESSAGE_BYTES - 1024
_TOO_LARGE = f"The prompt is larger than the limit of {CLIENT_MESSAGE_BYTES // MIB} MiB."


class Turn:
    """One prompt from the command line: a turn, or a job of several."""

    def __init__(self, target: Target, words: tuple[str, ...], options: dict[str, Any]) -> None:
        self._target = target
        self.options = options
        self._detach, self._as_json, self.timeout = options["detach"], options["as_json"], options["timeout"]
        if options["result_json"] and (self._detach or self._as_json):
            raise click.UsageError(
                "--result-json waits for the end, so it cannot go with --detach or --json."
            )
        self._settings = assignments(options["settings"])
        self.job = job_settings(options)
        self.prompt = _read_prompt(words, options["images"])
        self._deadline = time.monotonic() + (self.timeout or math.inf)
        self._patch_before = ""
        #: With `--steer`, once started: whether the running turn took the prompt.
        self.steered: bool | None = None

    def config(self, offered: list[JsonObject] | None) -> JsonObject:
        named = {name: self.options[name] for name in ("model", "mode") if self.options[name] is not None}
        return config_for(self._settings, offered) | named

    def find_dependencies(self, client: Client) -> None:
        """Turn the names in `--after` into ids."""
        if self.job and self.job.after:
            self.job = evolve(self.job, after=[*dict.fromkeys(find_id(client, n) for n in self.job.after)])

    def start(self, client: Client, session: JsonObject, *, if_busy: str = "queue") -> str:
        """Returns the id of the turn, or of the job."""
        session_id = session["sessionId"]
        if self.options["result_json"]:
            self._patch_before = _patch(client, session_id)
        fields: JsonObject = {"if_busy": if_busy, "if_completed": self.options.get("if_completed", False)}
        fields["key"] = self._target.new_key()
        if self.job:
            request = m.JobStart(session_id, self.prompt, **fields, **self.job.settings())
            return self._target.insist(client, request)["jobId"]
        started = self._target.insist(client, m.TurnStart(session_id, self.prompt, **fields))
        self.steered = started.get("steered")
        return started["turnId"]

    def follow(self, client: Client, session: JsonObject, id: str, *, woken: bool) -> int:
        session_id = session["sessionId"]
        ids = {"sessionId": session_id, "jobId" if self.job else "turnId": id}
        ids |= {} if self.steered is None else {"steered": self.steered}
        if self._detach:
            show_result(self._as_json, ids, session_id)
            return 0
        try:
            result = ResultDisplay() if self.options["result_json"] else None
            display = result or display_for(session_id, as_json=self._as_json, transcript=False)
        except KeyboardInterrupt:
            client.notify(m.JobCancel(session_id, id) if self.job else m.TurnCancel(session_id, id))
            raise
        feed = Feed(self._target, client, session, session["lastSeq"])
        follower = (JobFollower if self.job else TurnFollower)(feed, display, id, self._deadline)
        status = follower.follow()
        if result:
            files = differing_files(self._patch_before, _patch(client, session_id))
            session = client.call(m.SessionGet(session_id))
            show_json({**ids, **result.result(session, files)}, indent=None)
        if follower.ended:
            # An agent takes hundreds of megabytes, so suspend it if it was started for this turn.
            if woken and not self.options["keep"]:
                with suppress(Unreachable, Refused):  # It is refused if another turn has begun.
                    self._suspend(client, session_id)
            self._mention_children(client, session)
            hint(f"Continue with: {self._target.program} send {session_id} PROMPT")
        return status

    def _mention_children(self, client: Client, session: JsonObject) -> None:
        with suppress(Unreachable, Refused):
            if working := sum(child["working"] for child in descendants(client, session)):
                attach = f"{self._target.program} attach {session['sessionId']}"
                hint(f"Children at work: {working}. Their results come as prompts. See: {attach}")

    def _suspend(self, client: Client, session_id: str) -> None:
        """Suspend the agent, and say what that ends, or why the agent stays."""
        if not (process := client.call(m.SessionGet(session_id))["process"]) or process["state"] != "ready":
            return
        if (after := client.call(m.SessionSuspend(session_id, spare_detached=True)))["process"]:
            newest = m.SessionHistory(session_id, before=after["lastSeq"] + 1, limit=5, abridge=True)
            titles = [e["title"] for e in client.call(newest)["events"] if e.get("code") == "detached"]
            why = titles[-1] if titles else "The agent is kept awake, with what it has left running"
            hint(f"{why}. End that with: {self._target.program} suspend {session_id}")
        elif children := process.get("children"):
            names = ", ".join(f"{one_line(child['name'])} (pid {child['pid']})" for child in children)
            hint(f"Ended the agent, with: {names}. --keep leaves them running.")


def _patch(client: Client, session_id: str) -> str:
    try:
        return str(client.call(m.SessionDiff(session_id))["diff"])
    except Refused:  # The directory is not in a git repository.
        return ""


def _read(file: BinaryIO) -> bytes:
    if len(data := file.read(_MOST_PROMPT_BYTES + 1)) > _MOST_PROMPT_BYTES:
        raise click.UsageError(_TOO_LARGE)
    return data


def _stdin() -> str:
    data = _read(sys.stdin.buffer) if sys.stdin else b""
    try:
        return decode_text(data).removesuffix("\n").removesuffix("\r")
    except UnicodeError as exc:
        raise click.UsageError(f"stdin is {exc}. For a picture, use --image.") from None


def _stdin_has_input() -> bool:
    with suppress(OSError):
        mode = os.fstat(0).st_mode
        return (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _image(path: Path) -> JsonObject:
    with path.open("rb") as file:
        data = _read(file)
    if not (media_type := image_type(data)):
        raise click.UsageError(f"{str(path)!r} is not a PNG, JPEG, GIF or WebP image.")
    return {"type": "image", "mimeType": media_type, "data": base64.b64encode(data).decode()}


def _read_prompt(words: tuple[str, ...], images: tuple[Path, ...]) -> list[JsonObject]:
    """With words, stdin is read only after a `-`: under cron or ssh it may be a pipe that never ends."""
    if not words and not images and os.isatty(0):
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    if words[-1:] == ("-",) or not (words or os.isatty(0)):
        text = "\n\n".join(filter(None, [" ".join(words[:-1]), _stdin()]))
    else:
        text = " ".join(words)
        if _stdin_has_input():
            warn("stdin is not read. To add it to the prompt, end the command with `-`.")
    blocks = [*map(_image, images), *([acp.text_block(text)] if text.strip() else [])]
    if not blocks:
        raise click.UsageError("The prompt is empty.")
    if len(dumps(blocks).encode()) > _MOST_PROMPT_BYTES:
        raise click.UsageError(_TOO_LARGE)
    return blocks
