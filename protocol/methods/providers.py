"""The methods that describe the providers."""

from typing import NotRequired, TypedDict

from attrs import field, frozen

from ..text import JsonObject
from .base import Method, check_environment


class Provider(TypedDict):
    name: str
    kind: str
    description: str
    available: bool
    #: Why the provider is not available.
    reason: str | None
    preset: NotRequired[bool]
    tested: NotRequired[bool]
    #: Which of `tokens` and `cost` the agent reports during a turn. Null if unknown.
    budgets: NotRequired[list[str] | None]
    #: Whether the provider seems to have a login or a key. Null if unknown.
    login: NotRequired[bool | None]
    signIn: NotRequired[str | None]
    install: NotRequired[str | None]
    resume: NotRequired[list[str] | None]


class Providers(TypedDict):
    providers: list[Provider]
    default: str | None


@frozen
class ProviderList(Method[Providers]):
    """Every provider, available or not."""

    method = "provider.list"
    #: Answer for a session that has this `env`, and not the daemon's environment.
    env: JsonObject | None = field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        check_environment(self.env)


class Conversation(TypedDict):
    agentSessionId: str
    title: str | None
    #: In Unix seconds.
    updated: float | None
    #: The session that has this conversation already.
    sessionId: str | None


class Conversations(TypedDict):
    conversations: list[Conversation]


@frozen
class ProviderConversations(Method[Conversations]):
    """The agent's own conversations in a directory, which `session.create` can import. The latest 200."""

    method = "provider.conversations"
    provider: str
    cwd: str
    #: As in `session.create`, as are `setEnv` and `passEnv`.
    env: JsonObject | None = field(default=None, repr=False)
    set_env: JsonObject | None = field(default=None, repr=False)
    pass_env: list[str] | None = None

    def __attrs_post_init__(self) -> None:
        check_environment(self.env, self.set_env, self.pass_env)
