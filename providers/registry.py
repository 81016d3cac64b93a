"""The providers that a daemon has: those that `config.toml` names, the presets, and the demo."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

from ..protocol.errors import NotFound, Refused, StartFailed
from ..protocol.text import clip
from .acp.translator import AcpTranslator
from .config.command import CannotStart, locate
from .config.environment import Environment
from .config.presets import Preset, presets
from .config.table import BadSetting, Table
from .demo import demo_provider
from .installed import Installed, Translate
from .interface import Opening, Provider, Translator
from .model import provider as model

if TYPE_CHECKING:
    from ..protocol import methods

#: The entry-point group in which other packages register kinds.
GROUP = "turnkeeper.kinds"
#: Reads one entry of the config. The path is the folder that holds the config.
Kind: TypeAlias = Callable[[Table, Path], Provider]


# The native translators are imported on first use, to keep an idle daemon small.
def _claude(opening: Opening, sign_in: str) -> Translator:
    from .claude.translator import ClaudeTranslator

    return ClaudeTranslator(opening, sign_in)


def _codex(opening: Opening, sign_in: str) -> Translator:
    from .codex.git_folders import git_folders
    from .codex.translator import CodexTranslator

    return CodexTranslator(opening, sign_in, git_folders(opening.cwd))


_NATIVE: dict[str, Translate] = {"claude": _claude, "codex": _codex}
_BUILT_IN = ("acp", *_NATIVE, "model")


def _added_kind(kind: str, table: Table) -> Kind:
    from importlib.metadata import entry_points  # This import costs megabytes, and is rarely needed.

    added = {point.name.lower(): point for point in entry_points(group=GROUP)}
    if kind not in added:
        raise table.wrong(
            "kind", f"is {kind!r}, but the installed kinds are: {', '.join([*_BUILT_IN, *added])}"
        )
    try:
        read: Kind = added[kind].load()
    except Exception as exc:
        raise table.wrong(
            "kind", f"is {kind!r}, whose package failed to load ({exc!r}). Reinstall it"
        ) from exc
    return read


def _installed(kind: str, table: Table, folder: Path, preset: Preset) -> Installed:
    translate = _NATIVE.get(kind) or partial(AcpTranslator, auth_method=table.text("auth_method", ""))
    return Installed.read(kind, translate, table, folder, preset)


def _reserve(table: Table) -> float:
    if not (match := re.fullmatch(r"\s*(\d\d?(\.\d+)?)\s*%\s*", table.text("reserve", "0%"), re.ASCII)):
        raise table.wrong("reserve", 'must be a share of less than 100%, such as "20%"')
    return float(match[1]) / 100


def _read(name: str, table: Table, folder: Path) -> Provider:
    _reserve(table)
    kinds = {name: preset.kind for name, preset in presets().items()} | dict.fromkeys(model.PRESETS, "model")
    kind, base = (table.text(key, "").strip().lower() for key in ("kind", "preset"))
    if base and base not in kinds:
        raise table.wrong("preset", f"is {base!r}, but must be one of: {', '.join(kinds)}")
    if base and kind not in ("", kinds[base]):
        raise table.wrong("kind", f"is {kind!r}, but the preset `{base}` is of the kind {kinds[base]!r}")
    kind = kind or ("model" if "api" in table and not base else "")
    if not base and kind in _NATIVE:
        base = kind
    elif not base and name in kinds and kind in ("", kinds[name]):
        base = "" if kinds[name] == "model" and "command" in table else name

    kind, preset = kind or kinds.get(base, "acp"), presets().get(base, Preset())
    provider: Provider
    if kind == "model":
        provider = model.from_table(table, base)
    elif kind in _BUILT_IN:
        provider = _installed(kind, table, folder, preset)
    else:
        provider = _added_kind(kind, table)(table, folder)
    table.finish()
    return provider


class Registry(Mapping[str, Provider]):
    """The providers as they are in one environment, which decides their programs and keys.

    The config's own come first. Presets are included even if not yet installed.
    """

    def __init__(self, entries: Mapping[str, Table], folder: Path, environment: Environment) -> None:
        self._entries = entries
        #: The folder that holds the config.
        self.folder = folder
        self.environment = environment
        self._read: dict[str, Provider] = {"demo": demo_provider(environment), **model.presets(environment)}
        tested = [name for name, preset in presets().items() if preset.tested]
        keyed = [api for api in model.PRESETS if api in self._read]
        #: The presets, in the order in which one is chosen as the default.
        self.preferred = [*tested, *keyed, *presets()]
        self._names = dict.fromkeys([*entries, *self.preferred, "demo"])
        for name in entries:
            self._read.pop(name, None)

    def in_environment(self, environment: Environment) -> "Registry":
        return Registry(self._entries, self.folder, environment)

    def __getitem__(self, name: str) -> Provider:
        """Raises `Refused` if the provider's entry cannot be used in this environment."""
        try:
            return self.read(name)
        except BadSetting as exc:
            raise StartFailed(f"The provider `{name}` cannot be used: {exc}") from None

    def read(self, name: str) -> Provider:
        """Each provider is read on first use, since a session needs only one."""
        if name in self._read:
            return self._read[name]
        if name in self._entries:
            provider = _read(name, self._entries[name].in_environment(self.environment), self.folder)
        else:
            preset, table = presets()[name], Table({}, environment=self.environment)
            provider = _installed(preset.kind, table, self.folder, preset).as_preset()
        return self._read.setdefault(name, provider)

    def reserve(self, name: str) -> float:
        """The share of the provider's plan that jobs leave unused."""
        return _reserve(self._entries[name].in_environment(self.environment)) if name in self._entries else 0

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_providers(providers: Table, folder: Path) -> Registry:
    """Read every provider, so that a mistake in any of them is found now."""
    registry = Registry(providers.tables(), folder, providers.environment)
    for name in registry:
        registry.read(name)
    return registry


def _why_unavailable(provider: Provider) -> str | None:
    try:
        locate(provider.command)
    except CannotStart as exc:
        return str(exc)
    return None


def first_available(providers: Registry) -> str | None:
    """The default provider. The config's own names come last, so that adding one changes nothing."""
    for name in dict.fromkeys([*providers.preferred, *providers]):
        if name != "demo" and not _why_unavailable(providers[name]):
            return name
    return None


def no_such_provider(name: str, known: Iterable[str]) -> Refused:
    advice = f"Use one of: {', '.join(known)}."
    if name in model.PRESETS:
        advice = f"It needs {model.key_variable(name)}: set that, and try again."
    return NotFound(f"There is no provider `{clip(name)}`. {advice}")


def usable_name(providers: Mapping[str, Provider], name: str) -> str:
    """The provider's name as the config spells it. Refuses one that is unknown or not installed."""
    name = name if name in providers else next((n for n in providers if n.lower() == name.lower()), name)
    if name not in providers:
        raise no_such_provider(name, providers)
    if reason := _why_unavailable(providers[name]):
        raise StartFailed(f"The provider `{name}` cannot start. {reason}")
    return name


def describe_provider(name: str, provider: Provider) -> "methods.Provider":
    """Build the provider's entry in `provider.list`."""
    reason = _why_unavailable(provider)
    entry = {
        "name": name,
        "kind": provider.kind,
        "description": provider.description,
        "available": reason is None,
        "reason": reason,
    }
    return cast("methods.Provider", entry | provider.facts)
