"""Puts outside text on a terminal as text, never as commands to it."""

import re

import click

# C0 and C1 controls but for tab and newline, and the marks that reorder what is displayed.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _visible(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else "\ufffd"


def printable(text: str) -> str:
    return _CONTROLS.sub(_visible, text.replace("\r\n", "\n"))


def indented(text: str, margin: str = "  ") -> str:
    """Printable, with later lines indented so that none can pass for a line of ours."""
    return printable(text).replace("\n", "\n" + margin)


def failure(message: str) -> click.ClickException:
    return click.ClickException(indented(message))
