"""What we write to Codex, against the schema that the pinned Codex generates.

The tapes hold every kind of message that we send, and `make test` checks that we still send just those.
"""

import json
import subprocess

import jsonschema
import pytest

from support import tapes
from support.daemon import PATIENCE
from support.recipes import RECIPES

RESPONSES = {
    "item/commandExecution/requestApproval": "CommandExecutionRequestApprovalResponse",
    "item/fileChange/requestApproval": "FileChangeRequestApprovalResponse",
    "item/permissions/requestApproval": "PermissionsRequestApprovalResponse",
    "item/tool/requestUserInput": "ToolRequestUserInputResponse",
    "mcpServer/elicitation/request": "McpServerElicitationRequestResponse",
}
METHODS = {
    *("initialize", "initialized", "account/read", "model/list", "skills/list", "review/start"),
    *("thread/start", "thread/resume", "thread/turns/list", "thread/settings/update", "thread/compact/start"),
    *("turn/start", "turn/interrupt", "thread/backgroundTerminals/clean"),
}


@pytest.mark.needs("codex")
def test_everything_that_we_send_is_valid(tmp_path):
    env = RECIPES["codex"].prepare("codex", home := tmp_path / "user", "") | {"HOME": str(home)}
    command = ["codex", "app-server", "generate-json-schema", "--experimental", "--out", tmp_path]
    subprocess.run(command, env=env, check=True, capture_output=True, timeout=PATIENCE)
    names = ["ClientRequest", "ClientNotification", *RESPONSES.values()]
    schemas = {name: json.loads((tmp_path / f"{name}.json").read_text()) for name in names}
    requests = {one["properties"]["method"]["enum"][0]: one for one in schemas["ClientRequest"].pop("oneOf")}
    definitions, checked = schemas["ClientRequest"]["definitions"], set()

    for tape in tapes.names("codex"):
        heard = [row["heard"] for row in tapes.load(tape) if "heard" in row]
        asked = {message["id"]: message["method"] for message in heard if {"id", "method"} <= message.keys()}
        for message in tapes.play(tape).written:
            checked.add(method := message.get("method") or asked[message["id"]])
            if method in RESPONSES:
                schema, value = schemas[RESPONSES[method]], message["result"]
            elif "id" in message:
                name = requests[method]["properties"]["params"]["$ref"].rpartition("/")[2]
                schema, value = definitions[name] | {"definitions": definitions}, message["params"]
            else:
                schema, value = schemas["ClientNotification"], message
            # Codex ignores a field that it does not know, so a misspelt one would do nothing, in silence.
            strict = {"additionalProperties": False} if "properties" in schema else {}
            jsonschema.Draft7Validator(schema | strict).validate(value)
    assert checked == {*METHODS, *RESPONSES}
