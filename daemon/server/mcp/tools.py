"""The tools as a model sees them. A class's docstring and fields are the tool's description and arguments."""

from typing import Annotated, Any, ClassVar, TypeAlias, get_args

import msgspec
from msgspec import Meta

from ....protocol.errors import Invalid
from ....protocol.jobs import CHECK_CHARACTERS
from ....protocol.limits import NAME_CHARACTERS
from ....protocol.text import JsonObject, clip

#: Codex and the official SDKs give up on a tool call after 60 s.
WAIT_SECONDS = 45
INSTRUCTIONS = (
    "Delegate work to other coding agents. spawn starts one, and wait gets its result. A child sees none of "
    "your conversation. Give children that edit files a worktree each, then review with diff and merge with "
    "land."
)
_Child: TypeAlias = Annotated[str, Meta(description="The child's id.")]
_Offset: TypeAlias = Annotated[int, Meta(description="Where to go on, if the last reply was cut.", ge=0)]


class _Tool(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    read_only: ClassVar[bool] = False


class Spawn(_Tool):
    """Start a child agent on a task, and get its id at once. It sees none of your conversation."""

    prompt: Annotated[str, Meta(description="The whole task.")]
    provider: Annotated[str, Meta(description="A name from `providers`. Default: the same as yours.")] = ""
    title: Annotated[str, Meta(description="A few words for the user.", max_length=NAME_CHARACTERS)] = ""
    worktree: Annotated[
        str | bool,
        Meta(
            description="A name for a new git worktree, made from your last commit. Default: your directory."
        ),
    ] = False
    until: Annotated[
        str,
        Meta(
            description="A shell command. The child goes on until it succeeds.", max_length=CHECK_CHARACTERS
        ),
    ] = ""


class Wait(_Tool):
    """Wait for children to finish, and get their results. Each result is given once."""

    read_only = True
    session_ids: Annotated[list[str], Meta(description="Default: all your children.")] = []
    timeout: Annotated[float, Meta(description=f"Seconds. Default and most: {WAIT_SECONDS}.", ge=0)] = (
        WAIT_SECONDS
    )


class Send(_Tool):
    """Correct a working child, or give a finished one more to do. Its answer comes as a result."""

    session_id: _Child
    prompt: Annotated[str, Meta(description="What to tell it.")]


class Status(_Tool):
    """List your children, or show one with its latest result. Does not wait."""

    read_only = True
    session_id: Annotated[str, Meta(description="Default: list them all.")] = ""
    job_id: Annotated[str, Meta(description="For an earlier result.")] = ""
    offset: _Offset = 0


class Cancel(_Tool):
    """Stop a child, and its own children."""

    session_id: _Child


class Diff(_Tool):
    """Show a child's changes as a patch."""

    read_only = True
    session_id: _Child
    offset: _Offset = 0


class Land(_Tool):
    """Merge a finished child's worktree into the branch that it came from."""

    session_id: _Child
    into: Annotated[str, Meta(description="Another branch.")] = ""
    squash: Annotated[bool, Meta(description="As one commit.")] = False
    check: Annotated[str, Meta(description="A quick shell command that must succeed on the merged tree.")] = (
        ""
    )
    message: Annotated[str, Meta(description="The commit message.")] = ""


class Providers(_Tool):
    """List the agents that spawn can start."""

    read_only = True


Tool: TypeAlias = Spawn | Wait | Send | Status | Cancel | Diff | Land | Providers
TOOLS: dict[str, type[Tool]] = {tool.__name__.lower(): tool for tool in get_args(Tool)}


def _schema(tool: type[Tool]) -> JsonObject:
    """Some models' APIs take only one type for an argument, and none of the other keywords."""
    (whole,) = msgspec.json.schema(tool)["$defs"].values()
    properties = {
        name: {key: one[key] for key in ("type", "items", "description") if key in one}
        | one.get("anyOf", [{}])[0]
        for name, one in whole["properties"].items()
    }
    return {"type": "object", "properties": properties, "required": whole["required"]}


def listing() -> list[JsonObject]:
    return [
        {
            "name": name,
            "description": tool.__doc__,
            "inputSchema": _schema(tool),
            "annotations": {"readOnlyHint": tool.read_only},
        }
        for name, tool in TOOLS.items()
    ]


def read_call(name: str, given: Any) -> Tool:
    """Models send null, or an empty string, for an argument that is left out."""
    if isinstance(given := given or {}, dict):
        given = {key: value for key, value in given.items() if value not in (None, "")}
        given.pop("wait_for_previous", None)  # Gemini CLI adds this to every tool, and passes it on.
    try:
        call = msgspec.convert(given, TOOLS[name])
    except msgspec.ValidationError as exc:
        takes = ", ".join(_schema(TOOLS[name])["properties"]) or "none"
        raise Invalid(f"{clip(str(exc))}. {name} takes: {takes}.") from None
    for key, value in given.items():
        if isinstance(value, str) and (not value.strip() or (key != "prompt" and "\0" in value)):
            raise Invalid(f"`{key}` is blank, or has a NUL character.")
    return call
