"""Puts a command in a sandbox, as a value: its files, its hosts and its variables. This blocks."""

import os
import pwd
import re
import shutil
import site
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve, field, frozen

from ... import protocol
from ...protocol import hosts
from ..confinement import Confinement, Login, Mount, Needs, Network
from ..interface import FOLDER_VARIABLE, Command
from . import bubblewrap, places
from .bubblewrap import Unavailable
from .mounts import Mounts, system
from .places import within

_PASSWD = "/etc/passwd"
_ENDPOINT_SETTING = re.compile(
    rb"""(?im)^[^#\n]*?\b(?:\w+_)?(?:base_?url|api_base)["']?\s*[=:]\s*["']?(http[^\s"']+)"""
)


@frozen
class Grant:
    """What one sandbox is given, whatever runs in it."""

    #: The folder that its commands work in.
    directory: str
    #: Where it keeps its home and its /tmp.
    folder: str
    #: The variables of the session's caller, before any was pointed at the directory.
    caller: Mapping[str, str] = field(repr=False)
    #: Turnkeeper's own files, which no setting makes readable.
    own: Sequence[str] = ()
    #: The user's checkout and other sessions' folders, which only `read` and `write` can reveal.
    private: Sequence[str] = ()
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    network: Network = field(factory=Network)
    #: Whether an agent may have written this link or file, though it is outside this sandbox.
    is_planted: Callable[[str], bool] = lambda _: False
    #: False if the directory is not the one for which the daemon empties the sandbox.
    gated: bool = True
    #: The Python environments, other than the caller's active one, that the directory may have a layer over.
    pythons: Sequence[str] = ()


def _homes(caller: Mapping[str, str]) -> list[str]:
    return [os.path.realpath(home) for home in (caller.get("HOME"), os.path.expanduser("~")) if home]


def _own_programs() -> list[str]:
    """The launcher, the delegation bridge and the built-in agent run inside, on Turnkeeper's own Python."""
    package = os.path.dirname(protocol.__path__[0])
    parts = [f"{package}/{name}" for name in ("daemon", "providers", "protocol")]
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*parts, f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", *user]


def check_directory(
    directory: str, own: Sequence[str], caller: Mapping[str, str], *, writable: bool = True
) -> None:
    """Refuse a directory in which an agent could change what runs outside.

    One that is not `writable` only gives its files to a worktree.
    """
    programs = [sys.executable, sys.prefix, bubblewrap.find(), *_own_programs()]
    guarded = {
        "your home": _homes(caller),
        "Turnkeeper's own files": [*own, *map(os.path.realpath, programs)],
        "the system's files": [*system().folders, "/tmp", "/var/tmp", "/run", "/proc", "/dev", "/sandbox"],
    }
    for what, paths in guarded.items():
        if (writable or what == "your home") and any(within(path, directory) for path in paths):
            fix = "Start the session in a project's own folder"
            raise Unavailable(f"A sandbox in {directory} would protect nothing, as that holds {what}. {fix}.")
    if writable and within(directory, *own, "/etc", "/sys", "/proc", "/dev", "/run", "/sandbox"):
        raise Unavailable(
            f"{directory} is no place for a sandbox. Start the session in a project's own folder."
        )


def confine(command: Command, grant: Grant) -> Command:
    """The command, to run in this sandbox. Raises `Unavailable`."""
    needs, home = command.needs or Needs(), command.env.get("HOME") or os.path.expanduser("~")
    writable = [grant.directory, *(os.path.realpath(path) for path in grant.write)]
    private = [*_homes(grant.caller), *grant.private]
    mounts = Mounts([*writable, grant.folder], [*private, *grant.own], grant.is_planted, grant.private)
    mounts.add_system()
    _add_programs(mounts, command, grant)
    links = {os.path.relpath(p, home): p for p in mounts.readable if within(p, home) and p != home}

    def outside(place: str) -> str:
        for variable, usual in needs.moved_by.items():
            if within(place, usual) and (moved := command.env.get(variable)):
                return moved + place.removeprefix(usual)
        return os.path.join(home, place)

    links |= {place: real for place in needs.read if (real := mounts.read(outside(place)))}
    _add_chosen(mounts, grant)
    links |= {
        os.path.relpath(p, home): p for p in (*grant.read, *grant.write) if within(p, home) and p != home
    }
    own_folders = [
        Mount("write", places.HOME, f"{grant.folder}/home"),
        Mount("write", "/tmp", f"{grant.folder}/tmp"),
    ]
    for mount in (*own_folders, Mount("write", grant.directory, grant.directory), *grant.mounts):
        mounts.put(mount)
    if os.path.isfile(_PASSWD) and not os.path.islink(_PASSWD):
        mounts.put(Mount("read", _PASSWD, _own_passwd(grant.folder)))
    ordered = mounts.finish()
    _prepare(grant.folder, ordered)

    logins = [
        Login(outside(place), place, fields, needs.refresh_hosts, needs.refresh_lock)
        for place, fields in needs.logins.items()
    ]
    endpoints = [*needs.endpoints, *(command.env.get(name, "") for name in needs.endpoint_variables)]
    endpoints += (url for place in needs.endpoint_files for url in _endpoints_in(outside(place)))
    confinement = Confinement(
        bubblewrap.find(),
        ordered,
        grant.folder,
        {place: target for place, target in links.items() if not _below_another(place, links)},
        [login for login in logins if os.path.isfile(login.file)],
        _network(grant.network, [*needs.hosts, *needs.refresh_hosts], endpoints),
        grant.gated,
    )
    env = _variables(command.env, needs, has_hosts=bool(command.needs or grant.network.hosts))
    if not grant.network.hosts and any(map(os.path.isdir, grant.pythons)):
        # `uv run` does not see the packages beneath a layer, and would fail to download them again.
        env.setdefault("UV_NO_SYNC", "1")
    return evolve(command, argv=(*command.argv, *needs.args), env=env, confinement=confinement)


def _below_another(place: str, links: Mapping[str, str]) -> bool:
    return any(str(folder) in links for folder in Path(place).parents)


def _add_programs(mounts: Mounts, command: Command, grant: Grant) -> None:
    for path in _own_programs():
        mounts.read(path)
    mounts.toolchain(os.path.dirname(sys.executable))
    mounts.program(sys.executable)
    path = command.env.get("PATH", os.defpath)
    for folder in dict.fromkeys(path.split(":")):
        mounts.path_folder(folder, command.env)
    # A worktree's Python environment is a layer over the caller's.
    python = shutil.which("python", path=grant.caller.get("PATH", ""))
    active = grant.caller.get("VIRTUAL_ENV"), python and str(Path(python).parent.parent)
    for prefix in filter(None, (*active, *grant.pythons)):
        if os.path.isfile(f"{prefix}/pyvenv.cfg"):
            mounts.toolchain(f"{prefix}/bin")
    for name in system().certificates:
        mounts.read(command.env.get(name, ""))
    # An agent can choose the words of a child's check, and those could name any file.
    configured = command.setting or command.needs
    for word in (shutil.which(command.argv[0], path=path), *command.argv[1:]) if configured else ():
        mounts.program(word or "")


def _add_chosen(mounts: Mounts, grant: Grant) -> None:
    added = [*(mounts.read(path, chosen=True) for path in grant.read), *map(mounts.write, grant.write)]
    for path in added:
        if path and path not in grant.own:
            mounts.reveal(path)


def _own_passwd(folder: str) -> str:
    """Java and ssh take the home from this file, and not from HOME. The first entry for a user counts."""
    if not os.path.exists(path := f"{folder}/passwd"):
        user = ["user", "x", os.getuid(), os.getgid(), "", places.HOME, "/bin/sh"]
        with suppress(KeyError):
            known = pwd.getpwuid(os.getuid())
            user[0], user[4], user[6] = known.pw_name, known.pw_gecos, known.pw_shell
        os.makedirs(folder, 0o700, exist_ok=True)
        draft = Path(f"{path}.{threading.get_ident()}")
        draft.write_bytes(os.fsencode(":".join(map(str, user))) + b"\n" + Path(_PASSWD).read_bytes())
        draft.replace(path)
    return path


def _prepare(folder: str, mounts: Sequence[Mount]) -> None:
    for name in ("", "home", "tmp"):
        os.makedirs(f"{folder}/{name}", 0o700, exist_ok=True)
    for mount in mounts:
        if os.path.dirname(mount.path) == "/tmp":
            left = f"{folder}{mount.path}"
            if os.path.islink(left):
                os.unlink(left)


def _endpoints_in(file: str) -> Iterator[str]:
    with suppress(OSError):
        # JSON may have all its settings on one line.
        text = Path(file).read_bytes().replace(b",", b",\n") if os.path.isfile(file) else b""
        yield from (url.decode(errors="replace") for url in _ENDPOINT_SETTING.findall(text))


def _network(given: Network, known_hosts: Sequence[str], endpoints: Sequence[str]) -> Network:
    """A model server on the machine's loopback is reached by its port, since clients use no proxy for it."""
    patterns, ports = [*given.hosts, *known_hosts], list(given.ports)
    for url in filter(None, endpoints):
        with suppress(ValueError):
            parts = urlsplit(url)
            host, port = hosts.split(parts.netloc.rpartition("@")[2])
            port = port or (80 if parts.scheme == "http" else 443)
            patterns.append(hosts.joined(host, port))
            if hosts.is_loopback(host) and port >= 1024:
                ports.append(port)
    return evolve(given, hosts=patterns, ports=sorted(set(ports)))


def _variables(env: Mapping[str, str], needs: Needs, *, has_hosts: bool) -> dict[str, str]:
    dropped = [*system().dropped, *needs.moved_by]
    kept = {name: value for name, value in env.items() if not any(fnmatchcase(name, one) for one in dropped)}
    for name in kept.keys() & system().moved:
        if (home := env.get("HOME")) and within(kept[name], home):
            kept[name] = f"{places.HOME}/{os.path.relpath(kept[name], home)}"
    if FOLDER_VARIABLE in kept:
        kept[FOLDER_VARIABLE] = f"{places.HOME}/.turnkeeper"
    # Node's own `fetch` ignores a proxy unless it is told. Once told, Node 22 warns at every start.
    if has_hosts:
        kept["NODE_USE_ENV_PROXY"] = "1"
    # Each run of npm would look for its own update, and the report would list a refused host.
    return {"npm_config_update_notifier": "false", **kept, "HOME": places.HOME, **needs.env}
