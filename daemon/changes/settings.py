"""The `[worktrees]` table of `config.toml`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from ...protocol.limits import MIB
from ...protocol.methods import Worktree
from ...providers.config.command import read_session_command
from ...providers.config.environment import Environment
from ...providers.config.table import Table
from ...providers.interface import Command
from ..git.blobs import Limits

_CHECK_SECONDS = 3600
_CHECKPOINT_FILE_MIB, _CHECKPOINT_TOTAL_MIB = 32, 128
_CHECKPOINT_LIMITS = Limits(_CHECKPOINT_FILE_MIB * MIB, _CHECKPOINT_TOTAL_MIB * MIB)


@frozen
class Setup:
    """What makes a new worktree ready for work."""

    command: Callable[[Environment], Command] | None = None
    timeout: float = 600
    #: Patterns for the ignored files to copy from the user's checkout.
    #: With neither these nor a command, its `node_modules` folders are copied.
    copy: Sequence[str] | None = None

    @classmethod
    def read(cls, table: Table, config_folder: Path, default: "Setup") -> "Setup":
        timeout = table.seconds("setup_timeout", default.timeout)
        command = read_session_command(table, config_folder, "setup") if "setup" in table else default.command
        has_copy, copy = "copy" in table, table.names("copy")
        if any(not pattern or pattern[0] in "/~" or ".." in pattern.split("/") for pattern in copy):
            raise table.wrong("copy", 'needs paths inside the repository, such as ".env"')
        return cls(command, timeout, copy if has_copy else default.copy)


@frozen
class WorktreeSettings:
    folder: Path | None = None
    setup: Setup = Setup()
    #: By real path: the repositories that have a set-up of their own.
    repositories: Mapping[str, Setup] = field(factory=dict)
    check_timeout: float = _CHECK_SECONDS
    checkpoint_limits: Limits = _CHECKPOINT_LIMITS

    @classmethod
    def read(cls, table: Table, config_folder: Path) -> "WorktreeSettings":
        folder, setup = table.path("folder", config_folder), Setup.read(table, config_folder, Setup())
        repositories = {}
        for entry in table.array("repositories"):
            path, own = entry.path("path", config_folder), Setup.read(entry, config_folder, setup)
            entry.finish()
            if path is None:
                raise entry.wrong("path", "must name the repository's folder")
            if (real := os.path.realpath(path)) in repositories:
                raise entry.wrong("path", "names a repository that an earlier entry names")
            repositories[real] = own
        check_timeout = table.seconds("check_timeout", _CHECK_SECONDS)
        file = table.count("checkpoint_file_mib", _CHECKPOINT_FILE_MIB, 1)
        total = table.count("checkpoint_total_mib", max(file, _CHECKPOINT_TOTAL_MIB), 1)
        table.finish()
        return cls(folder, setup, repositories, check_timeout, Limits(file * MIB, total * MIB))

    def setup_for(self, worktree: Worktree) -> Setup:
        paths = [worktree.origin, worktree.repository]
        if os.path.basename(worktree.repository).startswith("."):
            paths.append(os.path.dirname(worktree.repository))  # `app` stands for the bare `app/.bare`.
        return next((self.repositories[path] for path in paths if path in self.repositories), self.setup)
