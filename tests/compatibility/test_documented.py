"""What each release's docs showed still works: its clients, its plug-in, its schema and its commands."""

import json
import tomllib

import pytest
from compatibility import commands
from compatibility.releases import FOLDER, RELEASES

import reference
from support.daemon import Daemon
from support.examples import ANSWER, install, run_client


def each(name):
    return pytest.mark.parametrize(
        "file", sorted(FOLDER.glob(f"*/{name}")), ids=lambda file: file.parent.name
    )


@each("client.py.txt")
def test_python_client_runs(daemon, tmp_path, file):
    assert run_client(daemon, tmp_path, "python", file.read_text()) == ANSWER


@each("client.js.txt")
def test_javascript_client_runs(daemon, tmp_path, file):
    assert run_client(daemon, tmp_path, "js", file.read_text()) == ANSWER


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_plug_in_runs(tmp_path, release):
    code, project, config = (
        (release / f"kind.{part}.txt").read_text() for part in ("py", "project", "config")
    )
    (tmp_path / "turnkeeper_lines.py").write_text(code)
    install(tmp_path, tomllib.loads(project)["project"]["entry-points"])
    with Daemon(tmp_path, config, {"PYTHONPATH": str(tmp_path)}) as daemon:
        assert daemon.session(provider="shout").run("hello") == "HELLO"


@each("commands.txt")
def test_every_command_and_option_is_there(file):
    assert not set(file.read_text().splitlines()) - set(commands.lines("turnkeeper", commands.main))


def fields(whole, schema, path, seen=()):
    """Yield the path of each field below `schema`, and whether the field is always there."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
        yield from fields(whole, whole["$defs"][name], path, (*seen, name))
    for option in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]:
        yield from fields(whole, option, path, seen)
    yield from ((f"{path}={value}", False) for value in schema.get("enum", ()))
    if event := schema.get("properties", {}).get("type", {}).get("const"):
        path = f"{path}({event})"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", name in schema["required"]
        yield from fields(whole, field, f"{path}.{name}", seen)


@each("schema.json")
def test_schema_has_only_grown(file):
    old, new = json.loads(file.read_text()), reference.schema()

    def compare(*keys):
        for whole in old, new:
            schema = whole
            for key in keys:
                schema = schema[key]
            yield dict(fields(whole, schema, keys[1]))

    for method in old["methods"]:
        before, now = compare("methods", method, "params")
        assert not before.keys() - now.keys()
        # A new object may have parts that it requires, since an old client never sends that object.
        known = [path for path in now if path.rpartition(".")[0] in (method, *before)]
        assert not [path for path in known if now[path] and not before.get(path)]
    answers = [("methods", method, "result") for method in old["methods"]]
    for keys in [*answers, *(("notifications", name) for name in old["notifications"])]:
        before, now = compare(*keys)
        assert not [path for path, always in before.items() if path not in now or always > now[path]]
