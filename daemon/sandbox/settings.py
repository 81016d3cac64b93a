"""The `[sandbox]` table of `config.toml`: what every sandbox is given beyond its directory."""

import os
from collections.abc import Sequence

from attrs import frozen

from ...protocol import hosts
from ...providers.config.table import Table


@frozen
class SandboxSettings:
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    hosts: Sequence[str] = ()
    ports: Sequence[int] = ()


def _paths(table: Table, key: str) -> list[str]:
    paths = [os.path.expanduser(text.replace("$HOME", "~", 1)) for text in table.names(key)]
    if wrong := [path for path in paths if not os.path.isabs(path) or not path.strip("/")]:
        rule = "must have paths below /, that are absolute or start with ~"
        raise table.wrong(key, f"{rule}, not {wrong[0]!r}")
    return list(map(os.path.normpath, paths))


def read_sandbox(table: Table) -> SandboxSettings:
    read, write = _paths(table, "read"), _paths(table, "write")
    names, ports = table.names("hosts"), table.counts("ports")
    table.finish()
    try:
        patterns = list(map(hosts.read_pattern, names))
    except ValueError as exc:
        raise table.wrong("hosts", str(exc)) from None
    try:
        hosts.check_ports(ports)
    except ValueError as exc:
        raise table.wrong("ports", str(exc)) from None
    return SandboxSettings(read, write, patterns, ports)
