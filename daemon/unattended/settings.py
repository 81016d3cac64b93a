"""The parts of `config.toml` that are about running unattended. Nothing is ever read from a repository."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from attrs import field, frozen

from ...providers.table import Table
from . import worktrees as trees
from .hooks import Hook, read_hook
from .rules import Rule, read_rule


@frozen
class Unattended:
    rules: Sequence[Rule] = ()
    #: 0 is never.
    approval_timeout: float = 0
    hooks: Sequence[Hook] = ()
    worktrees: trees.Settings = field(factory=trees.Settings)


def _numbered(root: Table, key: str) -> Iterable[tuple[int, Table]]:
    return enumerate(root.array(key), 1)


def read_unattended(root: Table, folder: Path, providers: Iterable[str]) -> Unattended:
    approvals = root.table("approvals")
    timeout = approvals.seconds("timeout", 0)
    approvals.finish()
    return Unattended(
        [read_rule(table, number, providers) for number, table in _numbered(root, "rules")],
        timeout,
        [read_hook(table, number, folder) for number, table in _numbered(root, "hooks")],
        trees.Settings.read(root.table("worktrees"), folder),
    )
