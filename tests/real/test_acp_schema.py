"""What we write to an agent, and what the demo agent writes, against ACP's official schema."""

import json
import re
import sys

import jsonschema
import pytest

from support.daemon import Daemon
from turnkeeper.protocol.acp import dig

REQUESTS = {
    "initialize": "InitializeRequest",
    "session/new": "NewSessionRequest",
    "session/load": "LoadSessionRequest",
    "session/resume": "ResumeSessionRequest",
    "session/prompt": "PromptRequest",
    "session/cancel": "CancelNotification",
    "session/set_mode": "SetSessionModeRequest",
    "session/set_config_option": "SetSessionConfigOptionRequest",
}


@pytest.fixture(scope="module")
def definitions(agents):
    path = agents / "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"
    return json.loads(path.read_text())["$defs"]


def validate(definitions, name, value):
    jsonschema.Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{name}"}).validate(value)


def test_everything_that_we_send_is_valid(daemon, definitions):
    opened = {
        "modes": {"currentModeId": "a", "availableModes": [{"id": "a"}, {"id": "b"}]},
        "configOptions": [{"id": "fast", "type": "boolean"}, {"id": "size", "options": [{"value": "s"}]}],
    }
    capabilities = {"loadSession": True, "mcpCapabilities": {"http": True}}
    servers = [{"type": "stdio", "name": "a", "command": "/a"}, {"type": "http", "name": "b", "url": "u"}]
    project = daemon.project(opened=opened, capabilities=capabilities)
    session = daemon.session(project, mcpServers=servers, config={"mode": "b", "fast": True, "size": "s"})
    for allowed in (True, False):
        turn = session.start(["ask"])
        request = session.wait("approval.requested", turnId=turn)
        session.answer(request, "allow") if allowed else session.cancel(turn)
        session.ended(turn)
        session.call("session.suspend")
    project.set(opened=opened, capabilities=capabilities | {"sessionCapabilities": {"resume": {}}})
    session.run("again")

    heard = project.trace("heard")
    assert {message.get("method") for message in heard} == {*REQUESTS, None}
    for message in heard:
        name = REQUESTS.get(message.get("method"), "RequestPermissionResponse")
        validate(definitions, name, message.get("params") or message["result"])


def test_demo_agent_writes_valid_acp(tmp_path, definitions):
    record = tmp_path / "record"
    command = [
        "sh",
        "-c",
        f'"$0" -m turnkeeper.providers.demo.agent | tee "{record}"',
        sys.executable,
    ]
    with Daemon(tmp_path, f"[providers.recorded]\ncommand = {json.dumps(command)}") as daemon:
        session = daemon.session(provider="recorded")
        turn = session.start("ask")
        session.answer(session.wait("approval.requested"), "allow")
        session.ended(turn)
    replies = iter(["InitializeResponse", "NewSessionResponse", "PromptResponse"])
    names = {
        "session/update": "SessionNotification",
        "session/request_permission": "RequestPermissionRequest",
    }
    for message in map(json.loads, record.read_text().splitlines()):
        name = names[message["method"]] if "method" in message else next(replies)
        validate(definitions, name, message.get("params") or message["result"])


def test_every_stable_update_kind_is_translated(daemon, definitions):
    kinds = {
        variant["properties"]["sessionUpdate"]["const"] for variant in definitions["SessionUpdate"]["oneOf"]
    }
    fields = {
        "content": {"type": "text", "text": "x"},
        "plan": {"planId": "p"},
        **dict.fromkeys(["toolCallId", "planId", "title", "compactionId", "currentModeId"], "x"),
        **{name: [] for name in ["entries", "availableCommands", "configOptions"]},
    }
    session = daemon.session()
    session.run(*(["update", {"sessionUpdate": kind, **fields}] for kind in [*sorted(kinds), "unknown"]))
    assert [event["update"]["sessionUpdate"] for event in session.events.of("raw")] == ["unknown"]


def test_we_advertise_what_each_update_that_we_translate_needs(daemon, definitions):
    (hello,) = daemon.session().project.heard("initialize")
    descriptions = " ".join(variant["description"] for variant in definitions["SessionUpdate"]["oneOf"])
    needed = set(re.findall(r"Client advertised\s+(?:the )?`([\w.]+)`", descriptions))
    # With `subagents`, an agent moves a subagent's tool calls out of the session, where they are not shown.
    assert needed == {"plan", "session.compaction", "session.notices", "subagents"}
    assert all(dig(hello["clientCapabilities"], *name.split(".")) == {} for name in needed - {"subagents"})
