"""The tools as a model sees them, and reading their arguments."""

from typing import Any

from attrs import frozen

from ....protocol.errors import Reason, Refused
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
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "array": (list,),
}
_LONGEST = {"title": NAME_CHARACTERS, "until": CHECK_CHARACTERS}


@frozen
class Tool:
    description: str
    #: By name: the JSON type, with `?` if the argument is optional, and a description.
    arguments: dict[str, tuple[str, str]]
    read_only: bool = False

    @property
    def required(self) -> list[str]:
        return [name for name, (type, _) in self.arguments.items() if not type.endswith("?")]


_CHILD = ("string", "The child's id.")
_OFFSET = ("integer?", "Where to go on, if the last reply was cut.")
TOOLS = {
    "spawn": Tool(
        "Start a child agent on a task, and get its id at once. It sees none of your conversation.",
        {
            "prompt": ("string", "The whole task."),
            "provider": ("string?", "A name from `providers`. Default: the same as yours."),
            "title": ("string?", "A few words for the user."),
            "worktree": (
                "string?",
                "A name for a new git worktree, made from your last commit. Default: your directory.",
            ),
            "until": ("string?", "A shell command. The child goes on until it succeeds."),
        },
    ),
    "wait": Tool(
        "Wait for children to finish, and get their results. Each result is given once.",
        {
            "sessionIds": ("array?", "Default: all your children."),
            "timeout": ("number?", f"Seconds. Default and most: {WAIT_SECONDS}."),
        },
        read_only=True,
    ),
    "send": Tool(
        "Correct a working child, or give a finished one more to do. Its answer comes as a result.",
        {"sessionId": _CHILD, "prompt": ("string", "What to tell it.")},
    ),
    "status": Tool(
        "List your children, or show one with its latest result. Does not wait.",
        {
            "sessionId": ("string?", "Default: list them all."),
            "jobId": ("string?", "For an earlier result."),
            "offset": _OFFSET,
        },
        read_only=True,
    ),
    "cancel": Tool("Stop a child, and its own children.", {"sessionId": _CHILD}),
    "diff": Tool(
        "Show a child's changes as a patch.", {"sessionId": _CHILD, "offset": _OFFSET}, read_only=True
    ),
    "land": Tool(
        "Merge a finished child's worktree into the branch that it came from.",
        {
            "sessionId": _CHILD,
            "into": ("string?", "Another branch."),
            "squash": ("boolean?", "As one commit."),
            "check": ("string?", "A quick shell command that must succeed on the merged tree."),
            "message": ("string?", "The commit message."),
        },
    ),
    "providers": Tool("List the agents that spawn can start.", {}, read_only=True),
}


def listing() -> list[JsonObject]:
    def describe(type: str, description: str) -> JsonObject:
        items = {"items": {"type": "string"}} if type == "array" else {}
        return {"type": type, **items, "description": description}

    return [
        {
            "name": name,
            "description": tool.description,
            "inputSchema": {
                "type": "object",
                "properties": {
                    key: describe(type.rstrip("?"), text) for key, (type, text) in tool.arguments.items()
                },
                "required": tool.required,
            },
            "annotations": {"readOnlyHint": tool.read_only},
        }
        for name, tool in TOOLS.items()
    ]


def read_arguments(name: str, given: object) -> JsonObject:
    """The arguments that were given. Models send null, or an empty string, for one that is left out."""
    tool = TOOLS[name]
    if not isinstance(given, dict | None):
        raise _wrong("The arguments must be an object.")
    arguments = {key: value for key, value in (given or {}).items() if value not in (None, "")}
    arguments.pop("wait_for_previous", None)  # Gemini CLI adds this to every tool, and passes it on.
    if unknown := sorted(arguments.keys() - tool.arguments.keys()):
        takes = ", ".join(tool.arguments) or "none"
        raise _wrong(f"{name} has no argument `{clip(unknown[0])}`. It takes: {takes}.")
    if missing := [key for key in tool.required if key not in arguments]:
        raise _wrong(f"{name} needs `{missing[0]}`: {tool.arguments[missing[0]][1]}")
    for key, value in arguments.items():
        _check(key, tool.arguments[key][0].rstrip("?"), value)
    return arguments


def _check(key: str, wanted: str, value: Any) -> None:
    if key == "worktree" and isinstance(value, bool):
        return  # The meaning is clear, though the schema has one type, as some models' APIs require.
    if type(value) not in _TYPES[wanted] or (
        wanted == "array" and not all(type(one) is str for one in value)
    ):
        raise _wrong(f"`{key}` must be of type {wanted}{', of strings' * (wanted == 'array')}.")
    if isinstance(value, str) and not value.strip():
        raise _wrong(f"`{key}` is blank.")
    if isinstance(value, str) and key != "prompt" and "\0" in value:
        raise _wrong(f"`{key}` has a NUL character.")
    if isinstance(value, str) and len(value) > _LONGEST.get(key, len(value)):
        raise _wrong(f"`{key}` must be at most {_LONGEST[key]:,} characters long.")
    if wanted in ("number", "integer") and value < 0:
        raise _wrong(f"`{key}` must not be negative.")


def _wrong(message: str) -> Refused:
    return Refused(Reason.INVALID_PARAMS, message)
