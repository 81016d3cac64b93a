"""`turnkeeper doctor`: looks for what would stop an agent from working, and says how to put it right."""

import os
import shutil
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import click
from attrs import asdict

from .....protocol import methods as m
from .....protocol import platform
from .....protocol.client import Client, Unreachable
from .....protocol.errors import Invalid
from .....protocol.home import Home
from .....protocol.version import VERSION
from .....protocol.websocket import NotAnswering
from ....system.environment_file import read_environment_file
from ....system.home_lock import is_running
from ...args.options import json_option, pass_target_or_run_there
from ...connect import systemd
from ...connect.autostart import Target
from ...connect.holders import describe_holder, is_replaced, waiting_holders
from ...exit_status import FAILED
from ...terminal.text import Line, ignore_broken_pipe, indented, painted, show, show_json, wrapped, write
from .. import service
from . import machine
from .machine import Finding

if TYPE_CHECKING:
    from .....providers.registry import Registry
    from ....config import Config

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}
_RESTART = "turnkeeper daemon restart"
#: A provider's entry in `provider.list`, its program if known, and the PATH to find the program on.
_Entry: TypeAlias = tuple[m.Provider, str | None, str]


def _service(home: Home, pid: int | None) -> Iterator[Finding]:
    again = "turnkeeper service install"
    if not platform.current.SYSTEMD:
        yield Finding("ok", "service", "This system has no systemd, so the daemon starts on demand.")
    elif not systemd.installed_for(home):
        yield Finding(
            "note", "service", "Not installed, so the daemon starts on demand, and not at boot.", again
        )
    elif not os.access(program := service.installed_program(), os.X_OK):
        yield Finding("problem", "service", f"Its program {program} has gone.", again)
    elif not (state := systemd.show(systemd.SERVICE, "ActiveState")):
        fix = "Log in as this user, rather than by su or sudo; or: loginctl enable-linger"
        yield Finding("note", "service", "Installed, but your systemd does not answer.", fix)
    elif pid and systemd.show(systemd.SERVICE, "MainPID") != str(pid):
        yield Finding("note", "service", "Installed, but the daemon is running outside it.", _RESTART)
    elif state == "failed" or systemd.show(systemd.SERVICE, "SubState") == "auto-restart":
        fix = f"See why with `journalctl --user -u {systemd.SERVICE}`; then: turnkeeper daemon start"
        yield Finding("problem", "service", "It has failed.", fix)
    elif not service.lingers():
        yield Finding(
            "note", "service", f"It is {state}, but stops when you log out.", "loginctl enable-linger"
        )
    else:
        yield Finding("ok", "service", f"It is {state}, and outlives your logins.")


def _daemon(info: m.Daemon, *, local: bool = False) -> Finding:
    if (version := info["versions"]["turnkeeper"]) != VERSION:
        return Finding("note", "daemon", f"It is version {version}, and this command is {VERSION}.", _RESTART)
    if local and is_replaced(info):
        return Finding("note", "daemon", f"It runs another copy of {VERSION} than is installed.", _RESTART)
    if info["configChanged"]:
        text = "config.toml has changed, and the daemon still has the old settings."
        return Finding("problem", "daemon", text, "turnkeeper daemon reload")
    return Finding("ok", "daemon", f"Running as pid {info['pid']}, at {info['url']}.")


def _port(home: Home, settings: "Config") -> Finding:
    host, port = settings.server.host, 0 if settings.server.any_port else settings.server.port
    if systemd.installed_for(home) and systemd.show(systemd.SOCKET, "ActiveState") == "active":
        return Finding("ok", "daemon", "Not running. systemd starts it at the first connection.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as exc:
        text = f"It could not listen on {host}:{port}: {os.strerror(exc.errno or 0)}."
        return Finding("problem", "daemon", text, f"Choose another `listen` under [server] in {home.config}.")
    return Finding("ok", "daemon", "Not running. It starts when a command needs it.")


def _missing_interpreter(program: str, path: str) -> str | None:
    with suppress(OSError), Path(program).open("rb") as file:
        if not (line := file.readline(256)).startswith(b"#!"):
            return None
        # Keep the carriage return of a CRLF, as the kernel does.
        interpreter, *words = os.fsdecode(line[2:]).strip(" \t\n").replace("\t", " ").split(" ")
        if not os.access(interpreter, os.X_OK):
            return interpreter
        wanted = [word for word in words if word and word[0] != "-" and "=" not in word]
        if Path(interpreter).name == "env" and wanted and not shutil.which(wanted[0], path=path):
            return wanted[0]
    return None


def _provider(facts: m.Provider, program: str | None, path: str) -> Finding | None:
    """Check one provider. Returns None for a preset whose agent is simply not installed."""
    name = facts["name"]
    if not facts["available"]:
        fix = facts.get("install") or "Install it, or correct its `command` in config.toml."
        return None if facts.get("preset") else Finding("problem", name, facts["reason"] or "", fix)
    found = program and shutil.which(program, path=path)
    if found and (interpreter := _missing_interpreter(found, path)) is not None:
        text = f"{found} needs the interpreter {interpreter!r}, which cannot be found."
        if interpreter.endswith("\r"):
            return Finding("problem", name, text, "Save the file with Unix line endings.")
        return Finding("problem", name, text, f"Install {interpreter}.")
    return _login(facts, found or facts["description"])


def _login(facts: m.Provider, where: str) -> Finding:
    if facts.get("login") is False:
        # An agent has more ways to sign in than can be seen from outside, so this is only a guess.
        fix = facts.get("signIn") or "Export its API key."
        level = "note" if facts.get("preset") else "problem"
        return Finding(level, facts["name"], f"{where}, but no login was found.", fix)
    return Finding("ok", facts["name"], f"{where}{', signed in' if facts.get('login') else ''}")


def _providers(listed: list[_Entry]) -> Iterator[Finding]:
    findings = {facts["name"]: _provider(facts, program, path) for facts, program, path in listed}
    yield from filter(None, findings.values())
    absent = [name for name, finding in findings.items() if not finding]
    if not any(facts["available"] and facts["name"] != "demo" for facts, _, _ in listed):
        yield Finding("note", "agents", "Only the scripted demo can run.", "turnkeeper providers --all")
    elif absent:
        yield Finding("ok", "agents", f"Not installed: {', '.join(absent)}.")


def _for_the_console(shells: list[_Entry], daemons: list[_Entry], refresh: str) -> Iterator[Finding]:
    """Sessions that no local command creates have the daemon's environment, where an agent may not work."""
    in_daemon = {entry[0]["name"]: _provider(*entry) for entry in daemons}
    for here in filter(None, (_provider(*entry) for entry in shells)):
        there = in_daemon.get(here.subject)
        if here.level == "ok" and not (there and there.level == "ok"):
            text = "It works from this shell, but not in the daemon's environment, which the console uses."
            yield Finding("note", here.subject, f"{text} {there.text}" if there else text, refresh)


def _entries(providers: "Registry") -> list[_Entry]:
    from .....providers.registry import describe_provider

    return [
        (describe_provider(name, p), p.command.argv[0], p.command.env.get("PATH", os.defpath))
        for name, p in providers.items()
    ]


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    def become(wanted: Mapping[str, str]) -> None:
        os.environ.clear()
        os.environ.update(wanted)

    own = dict(os.environ)
    become(variables)
    try:
        yield
    finally:
        become(own)


def _daemons_environment(home: Home, pid: int | None) -> dict[str, str]:
    """The environment that the daemon has, or would have if started. It may differ from this shell's."""
    import psutil

    if pid:
        with suppress(psutil.Error):
            return psutil.Process(pid).environ()
    if systemd.manages(home):
        return {"HOME": str(Path.home())} | systemd.environment() | service.installed_variables(home)
    return os.environ | (service.installed_variables(home) if systemd.installed_for(home) else {})


def _examine_local(home: Home) -> Iterator[Finding]:
    from .....providers.config.environment import Environment
    from .... import config

    yield from machine.examine_folder(home)
    yield from machine.examine_storage(home.state_folder)
    pid = None
    try:
        if client := Target().connect_if_running():
            with client:
                yield _daemon(info := client.call(m.DaemonInfo()), local=True)
                pid = info["pid"]
            for holder in info["holders"]:
                yield Finding("ok", "holder", f"Running as {describe_holder(holder)}.")
        else:
            for holder in waiting_holders(home):
                text = f"It waits for a daemon, and will soon stop its agents: {describe_holder(holder)}."
                yield Finding("problem", "holder", text, "turnkeeper daemon start")
    except NotAnswering as exc:
        yield Finding("problem", "daemon", exc.fault, exc.fix)
    except Unreachable as exc:
        yield Finding("problem", "daemon", str(exc), "turnkeeper daemon start")
    yield from _service(home, pid)
    variables = _daemons_environment(home, pid)
    yield machine.examine_git(variables.get("PATH", os.defpath))
    yield machine.examine_sandbox(variables.get("PATH", os.defpath))
    try:
        with _environment(variables):
            settings = config.load(home)
    except Invalid as exc:
        yield Finding("problem", "config", str(exc), "Correct it, then: turnkeeper config check")
        return
    yield from machine.examine_disk(home, settings.safeguards.worktrees.folder)
    if not is_running(home):
        yield _port(home, settings)
    yield Finding(
        "ok", "config", f"{home.config}{'' if home.config.exists() else ' (none, so the defaults)'}"
    )
    install = "turnkeeper service install && " if systemd.installed_for(home) else ""
    daemons = settings.providers
    if (file := read_environment_file(home.environment)).fault:
        yield Finding("problem", "environment", file.fault, f"Correct {home.environment}")
    shell = Environment(file.variables | os.environ, daemons.environment.base)
    yield from _providers(listed := _entries(daemons.in_environment(shell)))
    yield from _for_the_console(listed, _entries(daemons), f"From this shell: {install}{_RESTART}")


def _examine_remote(target: Target) -> Iterator[Finding]:
    with Client(target.open("/rpc")) as client:
        yield _daemon(client.call(m.DaemonInfo()))
        yield from machine.disk_findings(client.call(m.DaemonDisk()))
        yield from _providers([(facts, None, "") for facts in client.call(m.ProviderList())["providers"]])


@click.command()
@json_option
@pass_target_or_run_there
def doctor(target: Target, as_json: bool) -> None:
    """Check the set-up, and say how to fix each problem.

    Starts no daemon and changes nothing. Exits with 1 if it finds a problem.
    """
    findings = list(_examine_remote(target) if target.url else _examine_local(Home.find()))
    problems = sum(finding.level == "problem" for finding in findings)
    with ignore_broken_pipe():
        if as_json:
            show_json([asdict(finding) for finding in findings])
        else:
            width = max(len(finding.subject) for finding in findings) + 2
            margin = " " * (9 + width)
            for finding in findings:
                level = painted(finding.level.ljust(9), _STYLES[finding.level], sys.stdout)
                fix = f"\nFix: {finding.fix}" if finding.fix else ""
                text = "\n".join(wrapped(finding.text, len(margin)))
                write(level + indented(finding.subject.ljust(width) + text + fix, margin) + "\n")
            show("", Line(f"{problems or 'No'} problem{'s' * (problems != 1)} found.", "bold"))
    sys.exit(FAILED if problems else 0)
