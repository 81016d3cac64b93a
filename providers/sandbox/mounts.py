"""Works out which of the machine's files a sandbox sees. This reads folders and links, so it blocks."""

import os
import re
import stat
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import frozen

from ...protocol.convert import from_params
from ..confinement import Mount
from .places import within

_MOST_LINKS = 40
#: These are large, and their links stay within the system's folders.
_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")


@frozen
class System:
    folders: list[str]
    #: As much of those as git needs. No project or home can be in these.
    lean: list[str]
    #: A folder that has one of these beside its `bin` is one toolchain, and is readable whole.
    prefix_markers: list[str]
    #: What is readable beside any other `bin`, and beside a version manager's `shims`.
    beside_bin: list[str]
    beside_shims: list[str]
    #: The places in a toolchain that may hold credentials.
    secrets: list[str]
    #: What is readable if this program is on the PATH.
    programs: dict[str, list[str]]
    #: Patterns for the variables that name a socket or a writable folder which the sandbox lacks.
    dropped: list[str]
    #: The variables that name a folder in the home that a tool writes to. They move with the home.
    moved: list[str]
    #: The variables that name certificates to trust, which are readable.
    certificates: list[str]


@cache
def system() -> System:
    return from_params(tomllib.loads(Path(__file__).with_name("system.toml").read_text("utf-8")), System)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _private_files(folder: str, depth: int) -> Iterator[str]:
    """What other users may not read, such as /etc/shadow. A sandbox of root's could otherwise read it."""
    for entry in _entries(folder):
        with suppress(OSError):
            if not entry.is_symlink() and not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif depth and entry.is_dir(follow_symlinks=False):
                yield from _private_files(entry.path, depth - 1)


class Mounts:
    def __init__(
        self,
        untrusted: Collection[str],
        private: Collection[str],
        is_planted: Callable[[str], bool],
        checkouts: Collection[str] = (),
    ) -> None:
        """An agent can write in `untrusted`, so nothing there is believed. `private` folders are hidden.

        `is_planted` tells whether an agent may have written a link or a settings file elsewhere.
        In `checkouts`, what is beside a program is the user's work, and no part of a toolchain.
        """
        self._untrusted = untrusted
        self._is_planted = is_planted
        self._private = private
        self._checkouts = checkouts
        self._mounts: dict[str, Mount] = {}
        self._hidden = set(private)
        self._toolchains = set[str]()
        #: The paths that were asked for, as they were written.
        self.readable: list[str] = []
        self._system = [os.path.realpath(folder) for folder in system().folders]

    def add_system(self) -> None:
        for folder in (*system().folders, "/etc/resolv.conf"):
            self.read(folder)
        self._hidden.update(_private_files("/etc", 2))

    def _resolve(self, path: str, *, writable: bool = False) -> str | None:
        """The real path, if it exists and no agent had a say in it. Its links are made inside too."""
        real, names, links = "/", path.split("/")[::-1], list[Mount]()
        while names and len(links) < _MOST_LINKS and path.startswith("/"):
            real = os.path.normpath(os.path.join(real, names.pop()))
            is_the_aim = writable and not names and real in self._untrusted
            if (within(real, *self._untrusted, "/proc", "/dev") and not is_the_aim) or not os.path.lexists(
                real
            ):
                return None
            if os.path.islink(real):
                if self._is_planted(real):
                    return None
                links.append(Mount("link", real, target := os.readlink(real)))
                real = "/" if target.startswith("/") else os.path.dirname(real)
                names += target.split("/")[::-1]
        if names:
            return None
        self._mounts.update((link.path, link) for link in links)
        return real

    def read(self, path: str, *, chosen: bool = False) -> str | None:
        """Unless the user has `chosen` it, a folder that holds a private one is left out, as is a socket."""
        if (real := self._resolve(path)) is None:
            return None
        if not chosen and real not in self._system:
            if any(within(one, real) for one in self._private) or within(real, "/run", "/var/run"):
                return None
            if not (os.path.isdir(real) or os.path.isfile(real)) or real in ("/tmp", "/var/tmp"):
                return None
        self._mounts.setdefault(real, Mount("read", real, real))
        self.readable.append(os.path.normpath(path))
        return real

    def write(self, path: str) -> str | None:
        """A path in another writable folder is left out: it is writable already, and may be a link."""
        if real := self._resolve(path, writable=True):
            self.put(Mount("write", real, real))
        return real

    def put(self, mount: Mount) -> None:
        self._mounts[mount.path] = mount

    def reveal(self, path: str) -> None:
        if path in self._private:
            self._hidden.discard(path)

    def path_folder(self, folder: str, variables: Mapping[str, str]) -> None:
        """Make the programs of a folder on the PATH work, including those that are links to other places."""
        if (real := self.toolchain(folder)) is None:
            return
        for name, paths in system().programs.items():
            if os.path.lexists(os.path.join(real, name)):
                for path in paths:
                    self.read(_expanded(path, variables))
        for entry in _entries(real) if real not in _SYSTEM_PROGRAMS else ():
            if entry.is_symlink():
                if not within(os.readlink(entry.path), *_SYSTEM_PROGRAMS):
                    self.program(entry.path)
            elif not (entry.is_file() or entry.is_dir()):
                self._hidden.add(entry.path)  # A read-only mount does not block a socket.

    def program(self, path: str) -> None:
        """Make a program readable, with the package or the toolchain that it is a part of."""
        if (real := self._resolve(path)) is None or not os.path.isfile(real):
            return
        if "/node_modules/" in real:
            self.read(real.partition("/node_modules/")[0] + "/node_modules")
        elif self._is_in_a_toolchain(real):
            self.toolchain(os.path.dirname(real))
        self.read(real)

    def _is_in_a_toolchain(self, program: str) -> bool:
        prefix, name = os.path.split(os.path.dirname(program))
        return name in ("bin", "libexec") and (
            self._is_marked(prefix) or not within(prefix, *self._checkouts)
        )

    def _is_marked(self, prefix: str) -> bool:
        markers = filter(os.path.exists, (f"{prefix}/{marker}" for marker in system().prefix_markers))
        return any(not self._is_planted(marker) for marker in markers)

    def toolchain(self, folder: str) -> str | None:
        """Make a folder of programs readable, with what they need beside it. Returns its real path."""
        if (real := self.read(folder)) is None or real in self._toolchains:
            return real
        self._toolchains.add(real)
        prefix, name = os.path.split(real)
        marked = self._is_marked(prefix)
        if os.path.basename(prefix) == "node_modules":
            self.read(prefix)
        elif not (name == "bin" and marked and os.path.basename(prefix) != ".local" and self.read(prefix)):
            for sibling in {"bin": system().beside_bin, "shims": system().beside_shims}.get(name, ()):
                if marked or prefix not in self._checkouts:
                    for path in Path(prefix).glob(sibling):
                        self.read(str(path))
        self._hidden.update(f"{folder}/{secret}" for folder in (prefix, real) for secret in system().secrets)
        self._python_bases(prefix)
        return real

    def _python_bases(self, prefix: str) -> None:
        """A virtual environment runs the Python that it was made from, and may be layered on another."""
        settings = self._resolve(f"{prefix}/pyvenv.cfg")
        if settings and os.path.isfile(settings) and not self._is_planted(settings):
            with suppress(OSError):
                text = os.fsdecode(Path(settings).read_bytes())
                for key, place in re.findall(r"(?m)^(home|turnkeeper-parent) *= *(.+)", text):
                    self.toolchain(place if key == "home" else f"{place}/bin")
                self.program(f"{prefix}/bin/python")

    def finish(self) -> list[Mount]:
        """The mounts in order, without those that would change nothing."""
        hidden = {path: _hiding(path) for path in self._hidden if os.path.lexists(path) and path != "/"}
        kept: dict[str, Mount] = {}
        for path, mount in sorted((self._mounts | hidden).items(), key=lambda item: item[0].split("/")):
            around = next((kept[folder] for folder in _folders_above(path) if folder in kept), None)
            # Whether the machine's own file shows at this path already.
            shows = around is not None and around.kind != "hide" and around.source == around.path
            if mount.kind == "hide":
                needed = shows and not os.path.islink(path)
            else:
                needed = not shows or mount.kind == "write" or (mount.kind == "read" and mount.source != path)
            if needed and not shows and around and around.kind == "write" and around.path == "/tmp":
                # The agent can write its /tmp. A mount point there needs a folder that it cannot move.
                first = "/".join(path.split("/")[:3])
                kept[first] = Mount("hide", first)
            if needed:
                kept[path] = mount
        return list(kept.values())


def _hiding(path: str) -> Mount:
    return Mount("hide", path, "" if os.path.isdir(path) else os.devnull)


def _folders_above(path: str) -> Iterable[str]:
    while path != "/":
        yield (path := os.path.dirname(path))


def _expanded(path: str, variables: Mapping[str, str]) -> str:
    """Replace a leading `~` or variable. With one that is not set, the path is empty."""
    first, slash, rest = path.partition("/")
    value = variables.get("HOME" if first == "~" else first.removeprefix("$"))
    return value + slash + rest if value else ""
