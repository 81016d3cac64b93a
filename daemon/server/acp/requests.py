"""What an editor may ask, and what it says that it supports. Unknown fields are ignored."""

from typing import Any, ClassVar, Self, TypeAlias, get_args

from attrs import Attribute, field, frozen

from ....protocol import acp
from ....protocol.acp import dig
from ....protocol.methods.base import check_environment
from ....protocol.text import JsonObject

_NAME_CHARACTERS = 256


def _absolute(_: object, __: "Attribute[Any]", path: str | None) -> None:
    if path not in (None, "~") and not str(path).startswith(("/", "~/")):
        raise ValueError("needs `cwd` to be an absolute path")


def _check_name(meta: Any, name: str) -> None:
    value = dig(meta, name)
    if value is not None and not (isinstance(value, str) and 0 < len(value) <= _NAME_CHARACTERS):
        raise ValueError(f"needs `{name}` to be a string of 1 to {_NAME_CHARACTERS} characters")


@frozen
class Initialize:
    method: ClassVar[str] = "initialize"
    protocol_version: int
    client_capabilities: Any = None
    meta: Any = None

    def __attrs_post_init__(self) -> None:
        _check_name(self.meta, acp.CLIENT)


@frozen(kw_only=True)
class _Opening:
    cwd: str = field(validator=_absolute)
    mcp_servers: list[JsonObject] | None = None

    def __attrs_post_init__(self) -> None:
        acp.complete_mcp_servers(self.mcp_servers or [])


@frozen(kw_only=True)
class New(_Opening):
    method: ClassVar[str] = "session/new"
    meta: Any = None

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        _check_name(self.meta, acp.KEY)
        if not isinstance(self.env, dict | None):
            raise ValueError(f"needs `{acp.ENV}` to be an object")
        check_environment(self.env)

    @property
    def env(self) -> Any:
        return dig(self.meta, acp.ENV)


@frozen(kw_only=True)
class Load(_Opening):
    method: ClassVar[str] = "session/load"
    session_id: str
    meta: Any = None


@frozen(kw_only=True)
class Resume(_Opening):
    method: ClassVar[str] = "session/resume"
    session_id: str


@frozen
class Follow:
    method: ClassVar[str] = acp.FOLLOW
    session_id: str
    after: int
    loaded: int = 0
    commands: bool = False


@frozen
class List:
    method: ClassVar[str] = "session/list"
    cwd: str | None = field(default=None, validator=_absolute)
    cursor: str | None = None


@frozen
class Close:
    method: ClassVar[str] = "session/close"
    session_id: str


@frozen
class Delete:
    method: ClassVar[str] = "session/delete"
    session_id: str


@frozen
class _Text:
    session_id: str
    prompt: list[JsonObject]
    meta: Any = None

    def __attrs_post_init__(self) -> None:
        acp.check_prompt(self.prompt)
        _check_name(self.meta, acp.KEY)


@frozen
class Prompt(_Text):
    method: ClassVar[str] = "session/prompt"


@frozen
class Steer(_Text):
    method: ClassVar[str] = acp.STEERING


@frozen
class SetMode:
    method: ClassVar[str] = "session/set_mode"
    session_id: str
    mode_id: str


@frozen
class SetConfigOption:
    method: ClassVar[str] = "session/set_config_option"
    session_id: str
    config_id: str
    value: Any

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.value, str | bool):
            raise ValueError("needs `value` to be a string, or true or false")


InSession: TypeAlias = (
    New | Load | Resume | Follow | List | Close | Delete | Prompt | Steer | SetMode | SetConfigOption
)
Request: TypeAlias = Initialize | InSession

REQUESTS: dict[str, type[Request]] = {cls.method: cls for cls in get_args(Request)}


@frozen
class ClientCapabilities:
    """The optional parts of ACP that a client has asked for."""

    notices: bool
    compaction: bool
    boolean_options: bool
    named_plans: bool
    forms: bool

    @classmethod
    def of(cls, capabilities: Any) -> Self:
        def has(*path: str) -> bool:
            # Lua does not tell objects from lists, so Neovim's plug-ins write an empty object as a list.
            return isinstance(dig(capabilities, *path), dict | list)

        return cls(
            notices=has("session", "notices"),
            compaction=has("session", "compaction"),
            boolean_options=has("session", "configOptions", "boolean"),
            named_plans=has("plan"),
            forms=has("elicitation", "form"),
        )
