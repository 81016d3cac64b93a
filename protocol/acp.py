"""The shapes of the Agent Client Protocol, version 1, that the daemon takes from clients and forwards.

They stay plain JSON objects, so that fields added to ACP pass through untouched. These checks
make sure that an agent is sent nothing that its own schema would reject.
"""

from typing import Any

from . import jsonrpc
from .errors import BadParameters
from .text import JsonObject

VERSION = 1
AUTH_REQUIRED = -32000
RESOURCE_NOT_FOUND = -32002
#: For the reply to a request that `$/cancel_request` has ended.
REQUEST_CANCELLED = -32800
TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other")
#: An extension that several agents share: `{sessionId, prompt}` gives the running turn more text.
STEERING = "_session/steering"
#: The `_meta` of the reply to `initialize`, from an agent that has that extension.
STEERING_SUPPORTED = {"steering": {"supported": True}}

# Turnkeeper's extensions that say more about a tool call, an option or an error.
#: In a tool update's `_meta`: the agent gave no result, and the call "never_ran" or "may_have_run".
SYNTHETIC = "turnkeeper/synthetic"
#: In a tool update's `_meta`, `{title, text}`: the message that the call's subagent has just added to it.
SUBAGENT = "turnkeeper/subagent"
#: In a config option's `_meta`: the option takes any string, not only its listed values.
ANY_VALUE = "turnkeeper/anyValue"
#: In a config option's `_meta`: the agent's settings let it change no file. With this value it can, and asks.
TO_WRITE = "turnkeeper/toWrite"
#: In the `_meta` of a permission request, true: the agent takes a reason. In that of the reply: the reason.
DENIAL = "turnkeeper/denial"
#: A request like `session/request_permission`, for a read that is allowed unless a rule guards its path.
SCREEN = "_turnkeeper/screen"
#: In the `_meta` of the reply to either: regular expressions for the absolute paths that a search must skip.
HIDDEN_PATHS = "turnkeeper/hiddenPaths"
#: In an error's `data`: the `Reason` for the error. The error's message can then be shown unchanged.
REASON = "turnkeeper/reason"

#: A request from the built-in agent for the steering texts that wait. The result is `{items: [{content}]}`.
DRAIN = "_turnkeeper/drainSteering"
#: In the `_meta` of `session/new`: the session's base environment, as `env` is in `session.create`.
ENV = "turnkeeper/env"

# Turnkeeper's extensions that let a client of `/acp` lose its connection and carry on.
#: In the `_meta` of an update, or of the reply that opens a session: the seq of the last event that
#: has been sent in full, or null if that is unchanged. An update without this key is followed at once by the
#: rest of its event. In the `_meta` of `session/cancel`: stop only a turn that had started by this seq.
SEQ = "turnkeeper/seq"
#: In the `_meta` of `session/load`: replay only what follows this seq.
AFTER = "turnkeeper/after"
#: In the `_meta` of `initialize`: a name that the client keeps from one connection to the next.
CLIENT = "turnkeeper/client"
#: In the `_meta` of `session/new`, `session/prompt` or `STEERING`: an idempotency key. If the same client
#: retries with the same key, no second session is created and no prompt runs twice.
KEY = "turnkeeper/key"
#: A request, `{sessionId, after, loaded?, commands?}`: send the session's updates from that seq on, as if
#: never interrupted. `loaded` is the seq in the load's reply, and `commands` asks for the slash commands too.
FOLLOW = "_turnkeeper/follow"
#: A notification to a client that gave a `CLIENT` name, `{sessionId, after, requestId}`: because of that load
#: or prompt, the session's next updates start after the seq `after`, whatever was sent before.
FOLLOWING = "_turnkeeper/following"

_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
    "resource": (),
}
_OPTIONAL_FIELDS = {
    "annotations": dict,
    "_meta": dict,
    "uri": str,
    "mimeType": str,
    "title": str,
    "description": str,
    "size": int,
}


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def cancel_request(id: jsonrpc.Id) -> jsonrpc.Notification:
    return jsonrpc.Notification("$/cancel_request", {"requestId": id})


def _require_strings(fields: Any, names: tuple[str, ...], where: str) -> None:
    for name in names:
        if not isinstance(fields, dict) or not isinstance(fields.get(name), str):
            raise BadParameters(f"has no string at {where}.{name}")


def check_prompt(prompt: list[JsonObject]) -> None:
    """Raise ValueError unless the prompt is a list of valid content blocks, and is not blank."""
    for index, block in enumerate(prompt):
        where, kind = f"prompt[{index}]", block.get("type")
        if not isinstance(kind, str) or kind not in _BLOCK_FIELDS:
            raise BadParameters(f"needs {where}.type to be one of {', '.join(_BLOCK_FIELDS)}")
        _require_strings(block, _BLOCK_FIELDS[kind], where)
        if kind == "resource":
            resource = block.get("resource")
            body = "blob" if isinstance(resource, dict) and "blob" in resource else "text"
            _require_strings(resource, ("uri", body), f"{where}.resource")
        for name, expected in _OPTIONAL_FIELDS.items():
            if block.get(name) is not None and type(block[name]) is not expected:
                raise BadParameters(f"has the wrong type of value at {where}.{name}")
    if all(block["type"] == "text" and not block["text"].strip() for block in prompt):
        raise BadParameters("has an empty prompt")


def _pairs(server: JsonObject, name: str, where: str) -> list[JsonObject]:
    pairs = server.get(name) or []
    if not isinstance(pairs, list):
        raise BadParameters(f"needs {where}.{name} to be a list of objects with `name` and `value`")
    for index, pair in enumerate(pairs):
        _require_strings(pair, ("name", "value"), f"{where}.{name}[{index}]")
    return pairs


def complete_mcp_servers(servers: list[JsonObject]) -> list[JsonObject]:
    """Add the empty lists that ACP requires and people leave out. Raise ValueError for other faults."""
    completed = []
    for index, server in enumerate(servers):
        where, transport = f"mcpServers[{index}]", server.get("type", "stdio")
        if transport in ("http", "sse"):
            _require_strings(server, ("name", "url"), where)
            completed.append({**server, "headers": _pairs(server, "headers", where)})
        elif transport == "stdio":
            _require_strings(server, ("name", "command"), where)
            args = server.get("args") or []
            if not isinstance(args, list) or not all(isinstance(arg, str) for arg in args):
                raise BadParameters(f"needs {where}.args to be a list of strings")
            # In version 1, stdio is the variant that has no `type`.
            fields = {name: value for name, value in server.items() if name != "type"}
            completed.append({**fields, "args": args, "env": _pairs(server, "env", where)})
        else:
            raise BadParameters(f"needs {where}.type to be stdio, http or sse")
    return completed


def find_option(options: list[JsonObject], name: str) -> JsonObject | None:
    """The config option with this id or, failing that, this category (such as `mode`)."""
    return next((o for field in ("id", "category") for o in options if o.get(field) == name), None)


def choices(option: JsonObject) -> list[Any]:
    """The values that a config option offers, whether or not they come in groups."""
    if option.get("type") == "boolean":
        return [True, False]
    values = []
    for entry in objects(option.get("options")):
        values += [
            choice["value"] for choice in objects(entry.get("options")) or [entry] if "value" in choice
        ]
    return values


def takes_any_value(option: JsonObject) -> bool:
    return isinstance(meta := option.get("_meta"), dict) and meta.get(ANY_VALUE) is True


def with_value(options: list[JsonObject], id: str, value: Any) -> list[JsonObject]:
    return [{**option, "currentValue": value} if option["id"] == id else option for option in options]


def given(**fields: object) -> JsonObject:
    """Leave out the fields that are None. Null can mean "clear this", and Lua takes it for a value."""
    return {name: value for name, value in fields.items() if value is not None}


def objects(value: Any) -> list[JsonObject]:
    """Read a list of objects leniently: skip other items, and treat a value that is not a list as empty."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def dig(value: Any, *names: str) -> Any:
    """What is at the end of this path through nested objects, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value
