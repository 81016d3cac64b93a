"""The kinds of provider that `config.toml` can name."""

from collections.abc import Callable
from pathlib import Path

from .acp.provider import AcpProvider
from .interface import Provider
from .table import Table

_KINDS: dict[str, Callable[[Table, Path], Provider]] = {"acp": AcpProvider.from_table}


def read_provider(table: Table, folder: Path) -> Provider:
    kind = table.text("kind", "acp").strip().lower()
    if kind not in _KINDS:
        raise table.wrong("kind", f"is {kind!r}, but this version knows only: {', '.join(_KINDS)}")
    provider = _KINDS[kind](table, folder)
    table.finish()
    return provider
