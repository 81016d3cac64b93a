"""`turnkeeper service`: writes the units in `systemd/` out for this user, program and home."""

import os
import pwd
import re
import shlex
import socket
from contextlib import suppress
from pathlib import Path

import click

from ....protocol import platform
from ....protocol.home import Home
from ...system.environment_file import read_environment_file
from ...system.home_lock import is_running
from ...system.invocation import as_invoked
from ..args.options import json_option
from ..connect import systemd
from ..connect.systemd import SERVICE, SOCKET, systemctl
from ..terminal.text import failure, show, show_json, show_result, write
from .setup import checked_config

_TEMPLATES = Path(__file__).resolve().parents[3] / "systemd"
_LONGEST_SOCKET_PATH = 107


def _literal(text: object) -> str:
    if not str(text).isprintable():
        raise failure(f"A unit file cannot hold {str(text)!r}. Use a path of printable characters.")
    return str(text).replace("%", "%%")


def _word(text: str) -> str:
    escaped = re.sub(r'(["\\])', r"\\\1", _literal(text))
    return escaped if re.fullmatch(r"[\w/.:=+@,-]+", escaped) else f'"{escaped}"'


def _program() -> str:
    words = list(as_invoked())
    if re.search(r"""["'\\$]""", words[0]):
        words.insert(0, "/usr/bin/env")  # systemd takes these characters only in an argument.
    return " ".join(_word(word.replace("$", "$$")) for word in words)


def search_path() -> str:
    """This shell's PATH, without relative entries, and with links that end with the shell resolved."""
    entries = [entry for entry in os.get_exec_path() if entry.startswith("/")]
    lasting = (
        os.path.realpath(e) if e.startswith("/run/user/") or "fnm_multishells" in e else e for e in entries
    )
    return ":".join(dict.fromkeys(lasting)) or os.defpath


def _filled(name: str, values: dict[str, list[str]]) -> str:
    """Read the template `name`, and replace the lines of each key in `values`."""
    lines, left = [], dict(values)
    for line in (_TEMPLATES / name).read_text("utf-8").splitlines():
        key = line.partition("=")[0]
        lines += left.pop(key, []) if key in values else [line]
    return "\n".join(lines) + "\n"


def service_unit(home: Home) -> str:
    variables = {"PATH": search_path()}
    if home.is_explicit:
        variables["TURNKEEPER_HOME"] = str(home.state_folder)
    else:
        variables |= {n: os.environ[n] for n in ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if os.environ.get(n)}
    values = {
        "[Unit]": ["[Unit]", systemd.home_line(home)],
        "ExecStart": [f"ExecStart={_program()} serve"],
        "ExecReload": [f"ExecReload={_program()} daemon reload"],
        "Environment": [f"Environment={_word(f'{name}={value}')}" for name, value in variables.items()],
        "EnvironmentFile": [f"EnvironmentFile=-{_literal(home.environment)}"],
    }
    return _filled(SERVICE, values)


def _taken_by_another(home: Home, host: str, port: int) -> bool:
    with suppress(OSError):
        socket.create_server((host, port)).close()
        return False
    with suppress(OSError):
        if is_running(home):
            return f':{port}"' not in home.address.read_text("utf-8")
    return (
        f":{port} " not in systemd.show(SOCKET, "Listen") or systemd.show(SOCKET, "ActiveState") != "active"
    )


def socket_unit(home: Home) -> str:
    server = checked_config(home.config).server
    # Leave out an address that systemd cannot listen on. The daemon binds that one itself.
    addresses = [_literal(home.socket)] if len(os.fsencode(home.socket)) <= _LONGEST_SOCKET_PATH else []
    # With no `listen`, another user's daemon may have the port, and the whole unit would then fail.
    if server.port and not (server.any_port and _taken_by_another(home, server.host, server.port)):
        addresses.append(
            f"[{server.host}]:{server.port}" if ":" in server.host else f"{server.host}:{server.port}"
        )
    if not addresses:
        raise failure(f"systemd can listen neither on port 0 nor on a path as long as {home.socket}.")
    return _filled(SOCKET, {"ListenStream": [f"ListenStream={address}" for address in addresses]})


def _installed(key: str) -> list[str]:
    lines = (systemd.unit_folder() / SERVICE).read_text("utf-8", "replace").replace("%%", "%").splitlines()
    with suppress(ValueError):
        return shlex.split(" ".join(line.partition("=")[2] for line in lines if line.startswith(f"{key}=")))
    return []


def installed_program() -> str:
    return next((word.replace("$$", "$") for word in _installed("ExecStart") if word != "/usr/bin/env"), "")


def installed_variables(home: Home) -> dict[str, str]:
    """The variables that the installed unit sets, overridden by those in its environment file."""
    variables = dict(word.split("=", 1) for word in _installed("Environment") if "=" in word)
    return variables | read_environment_file(home.environment).variables


def lingers() -> bool:
    try:
        return Path("/var/lib/systemd/linger", pwd.getpwuid(os.getuid()).pw_name).exists()
    except KeyError:
        return False


def _require_ours(home: Home, force: bool) -> None:
    if (path := systemd.unit_folder() / SERVICE).exists() and not systemd.installed_for(home) and not force:
        raise failure(f"{path} was written by hand, or for another TURNKEEPER_HOME. To go on, give --force.")


def _checked_systemctl(*arguments: str) -> None:
    if (result := systemctl(*arguments)).returncode:
        raise failure(
            f"`systemctl --user {' '.join(arguments)}` failed: {result.stderr.strip()}\n"
            "`turnkeeper doctor` may say why."
        )


@click.group()
def service() -> None:
    """Run the daemon as a systemd user service."""
    if not platform.current.SYSTEMD:
        raise failure(
            "The service needs systemd, which only Linux has. Any command starts the daemon on demand."
        )


@service.command("print")
@click.option("--socket", is_flag=True, help="Print the optional socket unit instead.")
@json_option
def print_unit(socket: bool, as_json: bool) -> None:
    """Print the service unit that `install` would write."""
    name, text = (SOCKET, socket_unit(Home.find())) if socket else (SERVICE, service_unit(Home.find()))
    show_json({"name": name, "text": text}) if as_json else write(text)


_force_option = click.option(
    "--force", is_flag=True, help="Even if the unit that is there is not this home's."
)


@service.command()
@click.option(
    "--socket", is_flag=True, help="Start the daemon at the first connection, rather than at login."
)
@_force_option
@json_option
def install(socket: bool, force: bool, as_json: bool) -> None:
    """Write, enable and start the service.

    The service gets the PATH of this shell, so run it from one that finds your agents.
    """
    home, folder = Home.find(), systemd.unit_folder()
    checked_config(home.config)
    _require_ours(home, force)
    units = {SERVICE: service_unit(home), **({SOCKET: socket_unit(home)} if socket else {})}
    reachable, running = bool(systemd.show(SERVICE, "LoadState")), is_running(home)
    if not socket and (folder / SOCKET).exists():
        systemctl("disable", "--now", SOCKET)
        (folder / SOCKET).unlink()
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in units.items():
        (folder / name).unlink(missing_ok=True)  # If this is a link, its target must not be overwritten.
        (folder / name).write_text(text, "utf-8")
    unit = SOCKET if socket else SERVICE
    notes = [f"Wrote {folder / name}" for name in units]
    if reachable:
        _checked_systemctl("daemon-reload")
        if socket:
            _checked_systemctl("disable", SERVICE)
        systemctl("reset-failed", *units)
        _checked_systemctl("enable", *([] if running else ["--now"]), unit)
        handover = "A daemon is running already. To hand over: turnkeeper daemon restart --drain"
        notes.append(f"Enabled {unit}. {handover}" if running else f"Enabled and started {unit}.")
    else:
        notes.append("Your systemd does not answer, so nothing was enabled. From a login of your own, run:")
        notes.append(f"  systemctl --user enable --now {unit}")
    if as_json:
        files = [str(folder / name) for name in units]
        started = reachable and not running
        show_json({"files": files, "enabled": reachable, "started": started, "lingering": lingers()})
        return
    show(*notes, "", "The service has this shell's PATH, and none of its other variables.")
    show(f"Put API keys in {home.environment}, as NAME=value.", "")
    if lingers():
        show("Lingering is on, so the service starts at boot and outlives your logins.")
    else:
        show("systemd stops your services when you log out, and agents with them. To keep them")
        show("running, and to start at boot, turn on lingering: loginctl enable-linger")


@service.command()
@_force_option
@json_option
def uninstall(force: bool, as_json: bool) -> None:
    """Stop and remove the service. Sessions and settings stay."""
    _require_ours(Home.find(), force)
    folder = systemd.unit_folder()
    paths = [folder / name for name in (SOCKET, SERVICE) if (folder / name).exists()]
    for path in paths:
        systemctl("disable", "--now", path.name)
        path.unlink()
    if paths:
        systemctl("daemon-reload")
    lines = [f"Removed {path}" for path in paths] or ["The service is not installed."]
    show_result(as_json, {"files": list(map(str, paths))}, *lines)
