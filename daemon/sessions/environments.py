"""What clients and jobs can ask of a session's environment, and of the providers that it has."""

import os
import secrets
import shutil

import trio

from ...protocol import methods as m
from ...protocol.convert import to_json
from ...protocol.errors import Invalid, NotFound
from ...protocol.methods.base import check_environment
from ...protocol.text import JsonObject
from ...providers.config.environment import Environment, without_the_callers_own
from ...providers.interface import Command, Provider
from ...providers.registry import Registry, no_such_provider, usable_name
from ..system.ports import PORTS_EACH
from .actor import environment, files
from .actor.environment import StoredEnvironment
from .core.inputs import UseSettings
from .supervisor import Supervisor


class Environments:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._resources = supervisor.resources
        self._changing = trio.StrictFIFOLock()

    def providers(self, env: JsonObject | None) -> Registry:
        """The providers as a session that is created with this `env` would find them."""
        return self._providers_with(m.SessionSetEnvironment("", env))

    def provider_for(self, request: m.SessionCreate | m.ProviderConversations) -> Provider:
        """The provider as it is in the request's environment."""
        providers = self._providers_with(
            m.SessionSetEnvironment("", request.env, request.set_env, request.pass_env)
        )
        if request.provider not in providers:
            raise no_such_provider(request.provider, providers)
        return providers[request.provider]

    def _providers_with(self, variables: m.SessionSetEnvironment) -> Registry:
        stored = environment.updated(self._resources, StoredEnvironment(), variables)
        return environment.providers_for(self._resources, stored)

    def providers_of(self, session_id: str) -> Registry:
        return environment.providers_of(self._resources, self._supervisor.profile(session_id))

    def usable_provider(self, session_id: str, name: str) -> str:
        return usable_name(self.providers_of(session_id), name)

    def for_scratch_tree(self, session_id: str) -> Environment:
        """For the programs in a scratch tree, before `in_tree`. It has no provider's keys or `env`."""
        callers = self._supervisor.callers_environment(session_id)
        return environment.with_ports(self._resources, callers, session_id, scratch=True)

    def ports(self, session_id: str) -> range:
        return range(first := self._resources.ports.first_of(session_id), first + PORTS_EACH)

    def describe(self, session_id: str) -> m.Environment:
        stored = environment.load(self._resources, profile := self._supervisor.profile(session_id))
        resolved = environment.resolve(self._resources, stored)
        provider = environment.providers_for(self._resources, stored).get(profile.provider)
        given = provider.command.env if provider else resolved.variables()
        # The calling process's own variables are left out: every caller has them, and no setting passes them.
        names = without_the_callers_own(dict.fromkeys([*resolved.base, *stored.dropped], ""))
        return {
            "source": "daemon" if stored.base is None else "caller",
            "withheld": sorted(names.keys() - given.keys()),
        }

    async def change(self, request: m.SessionSetEnvironment) -> m.EnvironmentSet:
        async with self._changing:
            if (profile := self._supervisor.profile(request.session_id)).archived:
                raise Invalid("The session is archived, so it can only be read.")
            try:
                old = environment.load(self._resources, profile)
            except environment.Unreadable:
                if request.env is None:
                    raise
                old = StoredEnvironment()
            new = environment.updated(self._resources, old, request)
            try:
                check_environment(new.base, new.overrides, new.pass_env)
            except ValueError as exc:
                raise Invalid(f"With this change, the session {exc}.") from None
            await environment.store(self._resources, profile.id, new)
            changed = self._supervisor.ask(profile.id, UseSettings("has_environment"))
        return {"applied": bool(await changed.wait())}

    async def prepare_command(self, request: m.SessionPrepareCommand) -> m.PreparedCommand:
        """Say how to run a command as a check runs. This goes in a file, since no reply may hold a secret."""
        if not os.path.isdir((profile := self._supervisor.profile(request.session_id)).cwd):  # noqa: ASYNC240, PTH112
            raise NotFound(f"The session's directory {profile.cwd} is gone.")
        env = self._supervisor.callers_environment(profile.id).variables()
        argv = request.argv or [env.get("SHELL") or shutil.which("bash") or "/bin/sh"]
        command = await environment.in_session(self._resources, profile, Command(tuple(argv), env))
        path = self._resources.folder_of(profile.id) / f"command-{secrets.token_hex(6)}.json"
        await files.store(path, {**to_json(command), "cwd": profile.cwd})
        return {"file": str(path)}
