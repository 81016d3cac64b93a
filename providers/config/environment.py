"""Which environment variables a program gets, and which are withheld from it."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Self

from attrs import field, frozen

from ..redaction import is_secret

# These variables describe one process: an agent's child, a service, a git hook or a recipe of make's.
_OF_ONE_PROCESS = re.compile(
    r"CLAUDECODE|CLAUDE_CODE_(ENTRYPOINT|SSE_PORT|SESSION_ID)|CODEX_(THREAD_ID|SANDBOX\w*)"
    r"|NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)"
    r"|GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|PREFIX|NAMESPACE|QUARANTINE_PATH"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|CONFIG_PARAMETERS|AUTHOR_DATE|REFLOG_ACTION)"
    r"|MAKELEVEL|MFLAGS"
)
# These describe the terminal, service, agent or hook that a caller runs in, which its session outlives.
_OF_THE_CALLER = re.compile(
    r"(OLD)?PWD|CDPATH|_|SHLVL|COLUMNS|LINES|TMUX(_PANE)?|STY|(GPG|SSH)_TTY|JOURNAL_STREAM|INVOCATION_ID"
    r"|TURNKEEPER_(URL|TOKEN(_FILE)?|TREE_\w+|SESSION(_FOLDER)?|MODEL_SETTINGS|SUMMARY|REPOSITORY|BRANCH|PORT)"
)
#: Each of these is withheld along with its secret. With half of the pair, programs fail instead of going on
#: to their other ways to sign in.
_NEEDS_SECRET = {"AWS_ACCESS_KEY_ID": "AWS_SECRET_ACCESS_KEY"}
#: Naming one of these secrets passes its companion too.
_COMPANIONS = {"AWS_SECRET_ACCESS_KEY": "AWS_SESSION_TOKEN"}


def with_companions(names: Iterable[str]) -> set[str]:
    return {one for name in names for one in (name, _COMPANIONS.get(name, name))}


def without_the_callers_own(variables: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that belong to the calling process. No setting passes them on."""
    # A person may export MAKEFLAGS. Under make, it holds that run's options and descriptors instead.
    of_make = "MAKEFLAGS" if "MAKELEVEL" in variables else None
    return {
        name: value
        for name, value in variables.items()
        if not (name == of_make or _OF_ONE_PROCESS.fullmatch(name) or _OF_THE_CALLER.fullmatch(name))
    }


@frozen(repr=False, slots=False)
class Environment:
    """The variables that a session's programs can get. Secret ones go only to a program that names them."""

    #: The variables of the session's caller, or else those of the daemon.
    base: Mapping[str, str]
    #: Where a variable that is asked for by name is looked up if `base` lacks it.
    fallback: Mapping[str, str] = field(factory=dict)
    #: The session's `--pass-env` and `--env`.
    pass_env: Collection[str] = ()
    overrides: Mapping[str, str] = field(factory=dict)
    #: Every name that has been asked for so far. Once the config is read, no other secret can be needed.
    requested: set[str] = field(factory=set, init=False, eq=False)

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(dict(os.environ))

    @cached_property
    def _ordinary(self) -> dict[str, str]:
        return {
            name: value
            for name, value in self.base.items()
            if not (is_secret(name) or _OF_ONE_PROCESS.fullmatch(name))
        }

    def _look_up(self, names: Iterable[str], *sources: Mapping[str, str]) -> dict[str, str]:
        names = [name for name in names if not _OF_ONE_PROCESS.fullmatch(name)]
        self.requested.update(names)
        found: dict[str, str] = {}
        for source in sources:
            # A companion is of use only with the secret from the same source.
            wanted = with_companions(name for name in names if name in source and name not in found)
            found = {name: source[name] for name in sorted(wanted) if name in source} | found
        return found

    def login(self, names: Collection[str]) -> dict[str, str]:
        """Look up the variables of one login, such as a key and its server's address.

        They are a set, so the fallback is used only if it alone has a key: a caller's key must not be sent
        to an address that the daemon happened to start with.
        """
        keys = set(filter(is_secret, names)) or set(list(names)[:1])
        if any(key in self.base for key in keys) or not any(key in self.fallback for key in keys):
            return self._look_up(names, self.base)
        return self._look_up(names, self.base, self.fallback)

    def chosen(self, pass_env: Iterable[str] = (), env: Mapping[str, str] = {}) -> dict[str, str]:
        """The variables that a person has named: in a table of the config, and then for the session."""
        sources = self.base, self.fallback
        return {
            **self._look_up(pass_env, *sources),
            **env,
            **self._look_up(self.pass_env, *sources),
            **self.overrides,
        }

    def variables(
        self, chosen: Mapping[str, str] | None = None, login: Collection[str] = ()
    ) -> dict[str, str]:
        """A program's whole environment. Other keys are withheld: a stray key bills the wrong account."""
        chosen = self.chosen() if chosen is None else chosen
        variables = {**self._ordinary, **self.login(login), **chosen}
        for name, secret in _NEEDS_SECRET.items():
            if name not in chosen and secret not in variables:
                variables.pop(name, None)
            elif name not in variables and secret not in self.base:
                variables |= self._look_up([name], self.fallback)
        return variables
