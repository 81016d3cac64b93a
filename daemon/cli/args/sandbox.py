"""The options that widen a sandbox."""

import click

from ....protocol.text import JsonObject
from .options import F


def allow_options(command: F) -> F:
    hosts = "Let the sandbox reach this host: NAME, *.NAME, or * for any public one. May be repeated."
    ports = "Let the sandbox reach this port of the machine's loopback. May be repeated."
    command = click.option("--allow-port", type=int, metavar="PORT", multiple=True, help=ports)(command)
    return click.option("--allow-host", metavar="HOST", multiple=True, help=hosts)(command)


def allowed(options: JsonObject) -> JsonObject:
    """Take the options out, as the fields of a request."""
    return {f"{name}s": list(options.pop(name)) or None for name in ("allow_host", "allow_port")}


def described(sandbox: JsonObject) -> str:
    reached = [*sandbox["hosts"], *(f"port {port}" for port in sandbox["ports"])]
    return f"yes, and it may reach {', '.join(reached)}" if reached else "yes"
