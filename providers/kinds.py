"""The providers that a daemon has: those that come with it, and those that `config.toml` names."""

from collections.abc import Callable
from pathlib import Path

from .acp.provider import AcpProvider
from .demo import demo_provider
from .interface import Provider
from .model import provider as model
from .table import Table

_KINDS: dict[str, Callable[[Table, Path], Provider]] = {
    "acp": AcpProvider.from_table,
    "model": model.from_table,
}


def _read_provider(name: str, table: Table, folder: Path) -> Provider:
    extends_preset = name in model.PRESETS and "command" not in table
    kind = table.text("kind", "model" if extends_preset or "api" in table else "acp").strip().lower()
    if kind not in _KINDS:
        raise table.wrong("kind", f"is {kind!r}, but this version knows only: {', '.join(_KINDS)}")
    if extends_preset and kind == "model":
        provider = model.from_table(table, folder, preset=name)
    else:
        provider = _KINDS[kind](table, folder)
    table.finish()
    return provider


def read_providers(providers: Table, folder: Path) -> dict[str, Provider]:
    """`folder` is the one that holds the config."""
    configured = {name: _read_provider(name, table, folder) for name, table in providers.tables().items()}
    return {"demo": demo_provider(), **model.presets(folder), **configured}
