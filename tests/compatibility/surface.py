"""Prints the public surface of the Turnkeeper that this Python has installed, as sorted lines.

Most lines promise something, and a later release must print them too. A line `X requires Y` demands
something of the caller, so a later release may drop it, but may not add one for an X that was there.
"""

import ast
import enum
import importlib
import importlib.metadata
import importlib.util
import inspect
import io
import os
import re
import sys
import tempfile
import typing
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

import click

import reference
from turnkeeper.daemon.cli import main
from turnkeeper.daemon.server.acp import requests
from turnkeeper.protocol import acp, errors, events
from turnkeeper.providers.installed import Installed

PUBLIC_MODULES = [
    *(f"protocol.{name}" for name in ("client", "errors", "events", "home", "methods", "results")),
    "providers.interface",
]
#: Internal classes that a public module imports. Their members may change.
OPAQUE = ["WebSocket"]
RUN_BY_NAME = [
    "daemon.cli.__main__",
    "daemon.server.web.markup",
    "daemon.unattended.webhook",
    "providers.demo.agent",
    "providers.model.agent",
    "providers.model.tools.walker",
    "providers.process.sweeper",
]
#: The class that a kind is handed. Its module is internal.
Table = typing.get_type_hints(Installed.read)["table"]
#: One table of each sort, since a table's keys are only asked for when it is there.
EVERY_TABLE = """
providers.acp = { command = "true" }
providers.claude = { kind = "claude" }
providers.codex = { kind = "codex" }
providers.model = { kind = "model", api = "openai" }
providers.added = { kind = "added", command = "true" }
rules = [{ action = "ask" }]
hooks = [{ command = "true" }, { url = "http://127.0.0.1/" }]
worktrees = { setup = "true" }
"""


def load(module):
    return importlib.import_module(f"turnkeeper.{module}")


def is_ours(value):
    return value.__module__.startswith("turnkeeper.")


# Python


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'}"
        elif parameter.name != "self":
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
            yield f"{name} takes {parameter.name}"
            yield f"{name} takes {parameter.name}{place}"
            if parameter.default is parameter.empty:
                yield f"{name} requires {parameter.name}"


def members(name, cls):
    ours = [base for base in cls.__mro__ if is_ours(base)]
    declared = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    is_protocol = typing.Protocol in cls.__bases__
    for member in declared:
        if not member.startswith("_") or member in ("__enter__", "__exit__", "__contains__"):
            yield from python_name(f"{name}.{member}", getattr(cls, member, None))
            if is_protocol:  # Other packages implement it.
                yield f"{name} requires {member}"
    if issubclass(cls, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-2])
    if not (is_protocol or issubclass(cls, enum.Enum)) and any("__init__" in vars(base) for base in ours):
        yield from parameters(name, cls)


def python_name(name, value):
    yield name
    if inspect.isclass(value) and is_ours(value):
        yield from members(name, value)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameters(name, value)


def from_other_libraries(module):
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            yield from ((alias.asname or alias.name).partition(".")[0] for alias in node.names)


def python():
    for path in PUBLIC_MODULES:
        module = load(path)
        foreign = set(from_other_libraries(module))
        # What a public module imports from another is listed there in full.
        others = {f"turnkeeper.{other}" for other in PUBLIC_MODULES if other != path}
        for name, value in vars(module).items():
            if not name.startswith("_") and name not in foreign:
                name_only = getattr(value, "__module__", None) in others or name in OPAQUE
                yield from python_name(f"python {path}.{name}", None if name_only else value)
    yield "python providers.installed.Installed"
    yield from python_name("python providers.installed.Installed.read", Installed.read)
    yield from python_name("python providers.shapes.as_text", load("providers.shapes").as_text)
    yield from python_name("python protocol.acp.text_block", acp.text_block)
    yield from python_name("python Table", Table)


# The wire


def fields(name, schema, definitions, *, is_input):
    """Each field under a JSON Schema, with its types. Events have lines of their own."""
    yield name
    match schema:
        case {"$ref": "#/$defs/Event"} | {"type": "null"}:
            pass
        case {"$ref": target}:
            yield from fields(name, definitions[target.rpartition("/")[2]], definitions, is_input=is_input)
        case {"anyOf": options}:
            for option in options:
                yield from fields(name, option, definitions, is_input=is_input)
        case {"items": items}:
            yield from fields(f"{name}[]", items, definitions, is_input=is_input)
        case {"enum": values}:
            yield from (f"{name} may be {value}" for value in values)
        case {"properties": properties, "required": required}:
            for field, inner in properties.items():
                yield from fields(f"{name}.{field}", inner, definitions, is_input=is_input)
            yield from (f"{name} requires {field}" for field in required if is_input)
        case {"type": type}:
            yield f"{name} is {type}"


def rpc():
    schema = reference.schema()
    definitions = schema["$defs"]
    for name, method in schema["methods"].items():
        yield from fields(f"rpc {name} params", method["params"], definitions, is_input=True)
        yield from fields(f"rpc {name} result", method["result"], definitions, is_input=False)
    for name, params in schema["notifications"].items():
        yield from fields(f"notification {name} params", params, definitions, is_input=False)
    for body in typing.get_args(events.Body):
        yield from fields(f"event {body.type} body", definitions[body.type], definitions, is_input=False)
    yield from (f"reason {reason.value}" for reason in errors.Reason)


def editors():
    for request in typing.get_args(requests.Request):
        yield (name := f"acp {request.method}")
        for field, _, required, _ in reference.fields(request):
            yield f"{name} takes {field}"
            if required:
                yield f"{name} requires {field}"
    # Notifications, requests to the editor and extensions are in no table, so look for their names.
    for file in (Path(acp.__file__), *Path(requests.__file__).parent.rglob("*.py")):
        for name in re.findall(r'"((?:session|elicitation|\$|_?turnkeeper)/\w+)"', file.read_text()):
            yield f"acp {name}"


# The command line and the config


def commands(name="command turnkeeper", command=main):
    yield name
    context = click.Context(command, **command.context_settings)
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for one in command.get_params(context):
        if one in arguments:
            labels = [f"argument {arguments.index(one) + 1}"]
            repeats, shape = one.nargs == -1, ""
        else:
            labels = [*one.opts, *one.secondary_opts]
            repeats, shape = one.multiple, "" if one.is_flag else " VALUE"
        for label in labels:
            yield f"{name} takes {label}{shape}"
            yield from (f"{name} takes {label} {choice}" for choice in getattr(one.type, "choices", ()))
            if repeats:
                yield f"{name} takes {label} many times"
        if one.required:
            yield f"{name} requires {max(labels, key=len)}"
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            yield from commands(f"{name} {word}", command.get_command(context, word))


def read_added_kind(table, folder):
    return Installed.read("added", None, table, folder)


def config():
    """The keys that `config check` asks for. A kind that a package adds is among the providers."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "config.toml").write_text(EVERY_TABLE)
        (package := Path(folder, "added-1.dist-info")).mkdir()
        (package / "METADATA").write_text("Name: added\nVersion: 1\n")
        (package / "entry_points.txt").write_text("[turnkeeper.kinds]\nadded = __main__:read_added_kind\n")
        sys.path.append(folder)
        os.environ["TURNKEEPER_HOME"] = folder
        spies = [
            stack.enter_context(mock.patch.object(Table, name, autospec=True, side_effect=method))
            for name, method in list(vars(Table).items())
            if name in ("text", "flag", "texts", "count", "seconds", "variables", "table", "array")
        ]
        with redirect_stdout(io.StringIO()):
            main(["config", "check"], standalone_mode=False)
    calls = [call.args[:2] for spy in spies for call in spy.call_args_list]
    asked = [(table, str(table.wrong(key, "")).split("`")[1]) for table, key in calls]
    # Presets are read from tables that have no path, as the root has none. The user does not write those.
    root = next(table for table, path in asked if path == "providers")
    yield from (f"config {path}" for table, path in asked if "." in path or table is root)
    yield "entry-point turnkeeper.kinds"


def programs():
    for point in importlib.metadata.distribution("turnkeeper").entry_points:
        assert callable(point.load())
        yield f"entry-point {point.group} {point.name} = {point.value}"
    yield from (f"module {name}" for name in RUN_BY_NAME if importlib.util.find_spec(f"turnkeeper.{name}"))


if __name__ == "__main__":
    print(*sorted({*python(), *rpc(), *editors(), *commands(), *config(), *programs()}), sep="\n")
