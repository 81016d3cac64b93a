"""Where a process runs, as plain values. `sandbox.plan` works them out, and `sandbox.running` obeys them."""

from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import field, frozen


@frozen
class Needs:
    """What an agent needs from outside its sandbox. Paths are relative to the home."""

    #: Its model's hosts.
    hosts: Sequence[str] = ()
    #: The URLs of the model servers that the user has configured, which may be on a private network.
    endpoints: Sequence[str] = ()
    #: The variables and the settings files in which the user may name more such URLs.
    endpoint_variables: Sequence[str] = ()
    endpoint_files: Sequence[str] = ()
    #: Its settings and instructions, which it may only read.
    read: Sequence[str] = ()
    #: Each JSON file that holds a login, with patterns for the fields that a refresh changes.
    logins: Mapping[str, Sequence[str]] = field(factory=dict)
    #: The hosts at which it refreshes a login.
    refresh_hosts: Sequence[str] = ()
    #: The folder that it makes beside the login's file while it does so. By default, that name and `.lock`.
    refresh_lock: str = ""
    #: Each variable that moves a folder, with the folder's usual place.
    moved_by: Mapping[str, str] = field(factory=dict)
    #: Its settings inside. They turn its own sandbox off, since Ubuntu lets no sandbox run inside another.
    env: Mapping[str, str] = field(factory=dict)
    args: Sequence[str] = ()


@frozen
class Mount:
    #: "hide" puts an empty folder or file there. For "link", `source` is the link's text.
    kind: Literal["read", "write", "hide", "link"]
    path: str
    source: str = ""


@frozen
class Login:
    #: The user's file, and its place in the sandbox's home.
    file: str
    place: str
    fields: Sequence[str]
    #: As in `Needs`.
    refresh_hosts: Sequence[str] = ()
    refresh_lock: str = ""


@frozen
class Network:
    #: Patterns, as in `[sandbox] hosts`.
    hosts: Sequence[str] = ()
    #: The ports that lead to the same port on the machine's loopback.
    ports: Sequence[int] = ()
    #: A file with more patterns, one a line. It is read again before a host is refused.
    more_hosts: str | None = None
    #: The daemon's socket, and the session in whose name the delegation bridge may use it.
    bridge: tuple[str, str] | None = None


@frozen
class Confinement:
    bubblewrap: str
    #: In order: a later mount covers an earlier one.
    mounts: Sequence[Mount]
    #: Holds the sandbox's `home` and `tmp`, beside files that it cannot reach.
    folder: str
    #: The links to make in the sandbox's home: each one's target, by its place there.
    home_links: Mapping[str, str] = field(factory=dict)
    logins: Sequence[Login] = ()
    network: Network = Network()
    #: Whether the command holds the sandbox's gate while it runs.
    gated: bool = True
