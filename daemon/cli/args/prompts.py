"""Makes a prompt from a command's words, its stdin and its images."""

import base64
import fcntl
import os
import stat
import sys
import termios
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click

from ....protocol import acp
from ....protocol.encoding import decode_text
from ....protocol.limits import CLIENT_MESSAGE_BYTES, MIB
from ....protocol.text import JsonObject, dumps
from ....providers.shapes import image_type
from ..terminal.text import warn

_MOST_BYTES = CLIENT_MESSAGE_BYTES - 1024
_TOO_LARGE = f"The prompt is larger than the limit of {CLIENT_MESSAGE_BYTES // MIB} MiB."


def _read(file: BinaryIO) -> bytes:
    if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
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


def read_prompt(words: tuple[str, ...], images: tuple[Path, ...]) -> list[JsonObject]:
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
    if len(dumps(blocks).encode()) > _MOST_BYTES:
        raise click.UsageError(_TOO_LARGE)
    return blocks
