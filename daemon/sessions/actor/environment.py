"""A session's environment. It is kept in the session's private folder, and never in the journal."""

import os
from contextlib import suppress

from attrs import evolve, field, frozen

from ....protocol.convert import from_json, to_json
from ....protocol.errors import Refused, StorageError
from ....protocol.events import Notice
from ....protocol.methods import SessionCreate, SessionSetEnvironment
from ....protocol.text import loads
from ....providers.config.environment import Environment, with_companions, without_the_callers_own
from ....providers.config.quirks import keeping_its_path
from ....providers.interface import Command
from ....providers.redaction import is_secret
from ....providers.registry import Registry
from ...changes.tree_command import in_tree
from ...git.command import Git
from ...policy.opencode import with_asking_mode
from ...sandbox.box import Box
from ...system.environment_file import read_environment_file
from ...system.ports import PORT_VARIABLE
from ..core.state import Profile
from . import files
from .resources import Resources

_FILE = "environment.json"
_FORMAT = 1


@frozen(repr=False)
class StoredEnvironment:
    """What a session's caller gave. The fields are the file's format."""

    #: The caller's variables, or None if the session uses the daemon's.
    base: dict[str, str] | None = None
    pass_env: list[str] = field(factory=list)
    overrides: dict[str, str] = field(factory=dict)
    #: The names of the caller's variables whose values were not kept.
    dropped: list[str] = field(factory=list)
    format: int = _FORMAT


def updated(
    resources: Resources, old: StoredEnvironment, request: SessionCreate | SessionSetEnvironment
) -> StoredEnvironment:
    """Apply a request. Of the caller's secrets, only those that something names are kept on disk."""
    pass_env = list(dict.fromkeys([*old.pass_env, *(request.pass_env or ())]))
    new = evolve(old, pass_env=pass_env, overrides=old.overrides | (request.set_env or {}))
    if request.env is None:
        return new
    named = with_companions([*resources.providers.environment.requested, *pass_env])
    base = {n: v for n, v in without_the_callers_own(request.env).items() if n in named or not is_secret(n)}
    # A remote caller sends a passed variable as an override, which must not hide a newer value.
    stale = base.keys() & old.pass_env - (request.set_env or {}).keys()
    overrides = {name: value for name, value in new.overrides.items() if name not in stale}
    return evolve(new, base=base, overrides=overrides, dropped=sorted(request.env.keys() - base.keys()))


async def store(resources: Resources, session_id: str, stored: StoredEnvironment) -> None:
    await files.store(resources.folder_of(session_id) / _FILE, to_json(stored))


class Unreadable(StorageError):
    """The session's environment is missing or damaged, so nothing is lost if it is replaced."""


def load(resources: Resources, profile: Profile) -> StoredEnvironment:
    if not profile.has_environment:
        return StoredEnvironment()
    try:
        fields = loads((resources.folder_of(profile.id) / _FILE).read_text("utf-8"))
        if fields["format"] <= _FORMAT:
            return from_json(fields, StoredEnvironment)
    except (OSError, ValueError, LookupError, TypeError, ExceptionGroup) as exc:
        cause = getattr(exc, "strerror", None) or "the file is damaged"
        message = (
            f"The session's environment cannot be read: {cause}. `turnkeeper send --refresh-env` replaces it."
        )
        raise Unreadable(message) from None
    raise StorageError("A newer Turnkeeper stored this session's environment. Upgrade.")


def warnings(resources: Resources) -> list[Notice]:
    """What a new session is told about the `environment` file."""
    fault = read_environment_file(resources.home.environment).fault
    return [Notice("warning", "Some variables were not set", fault, "environment")] if fault else []


def resolve(resources: Resources, stored: StoredEnvironment) -> Environment:
    daemons = resources.providers.environment.base
    if stored.base is None:
        return Environment(daemons, {}, stored.pass_env, stored.overrides)
    service = read_environment_file(resources.home.environment).variables
    # The daemon's secret is no stand-in for one that the caller had, but that was not kept.
    fallback = {name: daemons[name] for name in daemons.keys() - stored.dropped}
    return Environment(service | stored.base, fallback, stored.pass_env, stored.overrides)


def with_ports(
    resources: Resources, environment: Environment, session_id: str, *, scratch: bool
) -> Environment:
    """A scratch tree has ports of its own, or a server that the agent left running would answer its check."""
    port = resources.ports.first_of(f"{session_id}-scratch" if scratch else session_id)
    return evolve(environment, overrides={**environment.overrides, PORT_VARIABLE: str(port)})


def release_ports(resources: Resources, session_id: str) -> None:
    for owner in (session_id, f"{session_id}-scratch"):
        resources.ports.release(owner)


async def in_session(resources: Resources, profile: Profile, command: Command) -> Command:
    """The command as it must run in the session's directory: with its ports, worktree and sandbox."""
    command = evolve(command, env={**command.env, PORT_VARIABLE: str(resources.ports.first_of(profile.id))})
    git = Git(resources.trees, resources.home.temporary, profile.cwd)
    if sandbox := sandbox_of(resources, profile):
        git = evolve(git, env={"PATH": git.env.get("PATH", os.defpath), **sandbox.caller}, sandbox=sandbox)
    worktree = profile.worktree
    root = worktree.path if worktree else profile.cwd
    command = with_asking_mode(command, profile.cwd, root if sandbox else None)
    if worktree is None:
        return await git.confined(command)
    setup = resources.safeguards.worktrees.setup_for(worktree)
    fitted = await in_tree(git.at(worktree.path), worktree, setup, command)
    return fitted if fitted.env.get("PATH") == command.env.get("PATH") else keeping_its_path(fitted)


def sandbox_of(resources: Resources, profile: Profile) -> Box | None:
    if profile.sandbox is None:
        return None
    stored, tree, settings = StoredEnvironment(), profile.worktree, resources.safeguards.sandbox
    with suppress(Refused):  # Whatever needs the environment to run will say that it is damaged.
        stored = load(resources, profile)
    checkouts = [tree.repository, tree.origin] if tree else []
    caller, plain = resolve(resources, stored).variables(), None if tree else profile.cwd
    return Box(
        profile.id, profile.sandbox, settings, resources.home, caller, checkouts, plain, profile.delegate
    )


def providers_of(resources: Resources, profile: Profile) -> Registry:
    return providers_for(resources, load(resources, profile))


def providers_for(resources: Resources, stored: StoredEnvironment) -> Registry:
    """The providers as they are in this environment, which decides their programs and keys."""
    if stored == StoredEnvironment():
        return resources.providers
    return resources.providers.in_environment(resolve(resources, stored))
