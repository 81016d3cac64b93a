"""Reads `config.toml`."""

import ipaddress
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve, field, frozen

from ..protocol.home import Home
from ..providers.config.table import POSITIVE, Table
from ..providers.holder.messages import Configure
from ..providers.model.provider import PRESETS
from ..providers.registry import Registry, read_providers
from .changes.settings import WorktreeSettings
from .defaults import read_defaults
from .hooks.hook import Hook, read_hook
from .policy.rules import Rule, read_rule
from .policy.saved import read_saved
from .sandbox.settings import SandboxSettings, read_sandbox
from .system.config_file import LONGEST_FILE, BadConfig, read_text, reading

_HEARTBEAT_SECONDS = 30
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@frozen
class Server:
    host: str
    port: int
    allowed_origins: frozenset[str]
    allowed_hosts: frozenset[str] = frozenset()
    #: The certificate's file, and the key's file if the key is kept separately.
    tls: tuple[Path, Path | None] | None = None
    heartbeat: float = _HEARTBEAT_SECONDS
    #: Whether `listen` is left out, so that any other port will do.
    any_port: bool = False
    #: Whether the machine's other users may present the token on loopback, as a proxy's account has to.
    allow_other_users: bool = False


@frozen
class Supervision:
    cancel_grace: float = 2
    kill_grace: float = 2
    start_timeout: float = field(default=120, metadata=POSITIVE)
    #: 0 turns off any of the following limits.
    stall_after: float = 300
    turn_timeout: float = 0
    idle_timeout: float = 1800
    max_processes: int = 0
    #: How long agents run on without a daemon.
    orphan_timeout: float = 120


@frozen
class Safeguards:
    """Approval rules, hooks, worktrees and the sandbox. None of these is ever read from a repository."""

    rules: Sequence[Rule] = ()
    #: 0 lets an approval wait for ever.
    approval_timeout: float = 0
    hooks: Sequence[Hook] = ()
    worktrees: WorktreeSettings = field(factory=WorktreeSettings)
    #: The rules that `approve --save` has added.
    saved_rules: Sequence[Rule] = ()
    #: The files and folders that hold Turnkeeper's own settings and state.
    own_files: Sequence[str] = ()
    sandbox: SandboxSettings = field(factory=SandboxSettings)


@frozen
class JobTimes:
    #: The first wait for a usage limit whose reset time is unknown.
    limit_retry: float = field(default=60, metadata=POSITIVE)
    #: 0 lets a check run for ever.
    check_timeout: float = 1800
    #: Whether to keep the machine from suspending while a job is at work.
    keep_awake: bool = True


@frozen
class DelegationLimits:
    #: How many levels of descendants a caller may have.
    max_depth: int = field(default=2, metadata=POSITIVE)
    #: How many of one caller's children may work at once.
    max_children: int = field(default=8, metadata=POSITIVE)


@frozen
class Retention:
    """How long an inactive session is kept, and what is in the trash. 0 is for ever."""

    after: float = 0
    trash: float = 30 * 24 * 3600


@frozen
class Config:
    server: Server
    supervision: Supervision
    providers: Registry
    default_provider: str | None = None
    safeguards: Safeguards = field(factory=Safeguards)
    #: The text of the config file. It may hold API keys.
    text: str = field(default="", repr=False, eq=False)
    jobs: JobTimes = JobTimes()
    retention: Retention = Retention()
    delegation: DelegationLimits = DelegationLimits()


def load(home: Home) -> Config:
    settings = load_file(home.config)
    own_files = [str(path) for path in (home.config, home.environment, home.saved_rules, home.state_folder)]
    saved = parse_saved_rules(home, read_text(home.saved_rules), settings.providers)
    return evolve(settings, safeguards=evolve(settings.safeguards, saved_rules=saved, own_files=own_files))


def parse_saved_rules(home: Home, text: str, providers: Iterable[str]) -> list[Rule]:
    if len(text.encode()) > LONGEST_FILE:
        raise BadConfig(f"{home.saved_rules} would be larger than the limit of {LONGEST_FILE} bytes.")
    with reading(home.saved_rules, text):
        return read_saved(text, [*providers, *PRESETS])


def for_holders(home: Home, settings: Config) -> Configure:
    """What a holder needs to read the same providers as the daemon has."""
    folder = str(home.config.absolute().parent)
    return Configure(settings.supervision.orphan_timeout, settings.text, folder, dict(os.environ))


def has_changed(home: Home, loaded: Config) -> bool:
    try:
        return read_text(home.config) != loaded.text
    except BadConfig:
        return True


def load_file(path: Path) -> Config:
    text, folder = read_text(path), path.absolute().parent
    with reading(path, text):
        root = Table(tomllib.loads(text))
        server, supervision, providers = map(root.table, ("server", "supervision", "providers"))
        default = root.text("default_provider", "")
        read_defaults(root, folder)  # These are read afresh for each session.
        root.hosts("hosts")  # Only the command line uses them.
        found = read_providers(providers, folder)
        # A session's own environment may have the key of a preset that the daemon's lacks.
        names = dict.fromkeys([*found, *PRESETS])
        safeguards = _read_safeguards(root, folder, names)
        jobs = root.table("jobs").fill(JobTimes)
        retention = root.table("retention").fill(Retention)
        delegation = root.table("delegation").fill(DelegationLimits)
        root.finish()
        if default not in names:
            default = next((name for name in names if name.lower() == default.strip().lower()), default)
        if default and default not in names:
            raise root.wrong("default_provider", f"must be one of: {', '.join(names)}")
        listening, limits = _read_server(server, folder), supervision.fill(Supervision)
    return Config(listening, limits, found, default or None, safeguards, text, jobs, retention, delegation)


def _read_server(table: Table, folder: Path) -> Server:
    any_port = "listen" not in table
    listen = table.text("listen", "127.0.0.1:7433")
    host, _, port = listen.strip().lower().rpartition(":")
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        if not 0 <= int(port) <= 65535:
            raise ValueError
    except ValueError:
        raise table.wrong(
            "listen", f'must be an address and port like "127.0.0.1:7433", not {listen!r}'
        ) from None
    certificate, key = (table.path(name, folder) for name in ("tls_certificate", "tls_key"))
    insecure, others = table.flag("allow_insecure"), table.flag("allow_other_users")
    origins = frozenset(_read_origin(table, origin) for origin in table.names("allowed_origins"))
    hosts = frozenset(_read_host(table, name) for name in table.names("allowed_hosts"))
    heartbeat = table.seconds("heartbeat", _HEARTBEAT_SECONDS)
    table.finish()
    if key and not certificate:
        raise table.wrong("tls_key", "needs `tls_certificate` beside it")
    if not (address.is_loopback or certificate or insecure):
        raise table.wrong(
            "listen",
            "is not a loopback address, so the token would cross the network in the clear. Give "
            "`tls_certificate` and `tls_key`; or, if the network is encrypted, `allow_insecure = true`",
        )
    if address.is_unspecified and not hosts:
        raise table.wrong(
            "allowed_hosts", f"must list the names or addresses that clients use to reach {listen}"
        )
    tls = (certificate, key) if certificate else None
    return Server(str(address), int(port), origins, hosts, tls, heartbeat, any_port, others)


def _read_host(table: Table, name: str) -> str:
    """Normalize a host to its form in a URL: lower case, with brackets around an IPv6 address."""
    host = name.strip().lower()
    with suppress(ValueError):
        return f"[{ipaddress.IPv6Address(host.strip('[]'))}]"
    if not re.fullmatch(r"[a-z0-9_.-]+", host):
        raise table.wrong(
            "allowed_hosts", f'needs names like "build.example.com", with no port, not {name!r}'
        )
    return host


def _read_origin(table: Table, origin: str) -> str:
    """Normalize an origin to the form that a browser sends: lower case, with no default port."""
    try:
        parts = urlsplit(origin.strip().lower())
        if not parts.scheme or not parts.netloc or "*" in origin or parts.path.strip("/"):
            raise ValueError
    except ValueError:
        raise table.wrong(
            "allowed_origins", f'needs origins like "https://example.com", not {origin!r}'
        ) from None
    return f"{parts.scheme}://{parts.netloc.removesuffix(_DEFAULT_PORTS.get(parts.scheme, ''))}"


def _read_safeguards(root: Table, folder: Path, providers: Iterable[str]) -> Safeguards:
    approvals = root.table("approvals")
    timeout = approvals.seconds("timeout", 0)
    approvals.finish()
    return Safeguards(
        [read_rule(table, number, providers) for number, table in enumerate(root.array("rules"), 1)],
        timeout,
        [read_hook(table, number, folder) for number, table in enumerate(root.array("hooks"), 1)],
        WorktreeSettings.read(root.table("worktrees"), folder),
        sandbox=read_sandbox(root.table("sandbox")),
    )
