"""The rules that `approve --save` adds, in a file that the daemon owns."""

import glob
import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator

from attrs import evolve

from ...protocol.text import JsonObject, dumps
from ...providers.config.table import BadSetting, Table
from . import levels
from .judge import Judge
from .paths import inside
from .patterns import BRACES
from .request import PolicyRequest
from .rules import Rule, read_rule

_FORMAT = 1
_HEAD = f"""# `turnkeeper approve --save` adds to this file. After editing it, run `turnkeeper daemon reload`.
format = {_FORMAT}
"""


class CannotSave(Exception):
    pass


def read_saved(text: str, providers: Iterable[str]) -> list[Rule]:
    root = Table(tomllib.loads(text))
    if root.count("format", _FORMAT, 1) != _FORMAT:
        raise root.wrong("format", "is from a newer Turnkeeper. Upgrade, or move this file aside")
    rules = [read_rule(table, f"saved-{n}", providers) for n, table in enumerate(root.array("rules"), 1)]
    root.finish()
    return rules


def with_rules(text: str, rules: Iterable[JsonObject]) -> str:
    """The file's text with these rules at its end. A JSON string or list of strings is valid TOML."""
    tables = ("".join(f"{key} = {dumps(value)}\n" for key, value in rule.items()) for rule in rules)
    return (text or _HEAD) + "".join(f"\n[[rules]]\n{table}" for table in tables).replace("\x7f", "\\u007f")


def narrowest_rules(judge: Judge, request: PolicyRequest) -> list[JsonObject]:
    """Rules that allow just this request in this directory, beside those that `judge` has."""
    if judge.decide(request).action == "allow":
        return []
    directory = request.equivalents(request.cwd)[-1]
    rules = [{"action": "allow", "directory": directory, **more} for more in _conditions(judge, request)]
    try:
        added = read_saved(with_rules("", rules), ())
    except (BadSetting, ValueError) as exc:
        raise CannotSave(f"No rule can name it: {exc}") from None
    if (verdict := evolve(judge, rules=[*judge.rules, *added]).decide(request)).action != "allow":
        raise CannotSave(verdict.why if rules else "A rule can name only a command or a file.")
    return rules


def _conditions(judge: Judge, request: PolicyRequest) -> Iterator[JsonObject]:
    if not request.runs:
        files = [request] if request.kind in levels.READS + levels.EDITS and request.real_paths else []
    else:
        files = list(judge.unallowed_files(request))
        unallowed = [placed.command.words for placed, rule in judge.rules_for_commands(request) if not rule]
        # In a pattern, only a word that has a `*` is a glob.
        exact = ((glob.escape(w.text) if "*" in w.text else w.text for w in words) for words in unallowed)
        if commands := list(dict.fromkeys(map(shlex.join, exact))):
            yield {"command": commands}
    for file in files:
        names = [os.path.relpath(p, file.cwd) if inside(p, file.cwd) else p for p in sorted(file.real_paths)]
        if any(re.search(r"[*?]|^~|^\$\{?HOME", name) or BRACES.search(name) for name in names):
            raise CannotSave("A rule cannot name a file whose path reads as a pattern, as with `*` or `~`.")
        yield {"kind": file.kind, "path": names}
