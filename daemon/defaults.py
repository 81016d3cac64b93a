"""The `[[defaults]]` tables of `config.toml`: the options that a new session has unless it is given others.

`run` reads them by itself, so this module loads little. Only `run` knows the options, so it checks them.
"""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from ..protocol.errors import NotFound
from ..protocol.methods import Defaults
from ..protocol.text import JsonObject, clip
from ..providers.config.table import Table
from .system.config_file import read_text, reading
from .system.linked_worktrees import linked_worktrees


@frozen
class DefaultsTable:
    number: int
    directory: Path | None
    profile: str | None
    options: JsonObject


def read_defaults(root: Table, folder: Path) -> list[DefaultsTable]:
    tables = []
    for number, table in enumerate(root.array("defaults"), 1):
        directory, profile = table.path("directory", folder), table.text("profile", "").strip()
        tables.append(DefaultsTable(number, directory, profile or None, table.options()))
    return tables


def load_defaults(config: Path) -> list[DefaultsTable]:
    with reading(config, text := read_text(config)):
        # Any other fault in the config is for the daemon to report.
        return read_defaults(Table(tomllib.loads(text)), config.parent) if "defaults" in text.lower() else []


def _places(cwd: Path) -> Iterator[Path]:
    """The directory and, for each worktree around it, its folder in `.git` and the same place outside."""
    yield cwd
    for linked in linked_worktrees(str(cwd)):
        yield linked.git_folder
        if linked.main_checkout:
            yield linked.main_checkout / cwd.relative_to(linked.root)


def in_force(tables: list[DefaultsTable], cwd: str, profile: str | None) -> Defaults:
    profiles = {table.profile.casefold(): table.profile for table in tables if table.profile}
    if profile is not None and profile.casefold() not in profiles:
        advice = (
            f"Use one of: {', '.join(profiles.values())}" if profiles else "No [[defaults]] table has one"
        )
        raise NotFound(f"There is no profile `{clip(profile)}` in config.toml. {advice}.")
    found = Defaults(options={}, tables={}, profiles=list(profiles.values()))
    places = list(_places(Path(os.path.realpath(os.path.expanduser(cwd))))) if tables else []  # noqa: PTH111
    for table in tables:
        here = not table.directory or any(place.is_relative_to(table.directory.resolve()) for place in places)
        if here and (not table.profile or table.profile.casefold() == (profile or "").casefold()):
            found["options"] |= table.options
            found["tables"] |= dict.fromkeys(table.options, table.number)
    return found
