"""Requests fit the official SDKs' own types, with no field that those types lack."""

import base64
import json
import subprocess
import sys

import jsonschema
import pytest

from support.built_in import Rig
from support.daemon import AGENT
from support.model_server import Say, call, think
from support.puppets import on_mock_clock

PNG = b"\x89PNG\r\n\x1a\n" + bytes(9)


def closed(schema):
    """The schema, with every field that it does not name forbidden."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    only_named = (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )
    return only_named | {name: closed(value) for name, value in schema.items()}


@pytest.fixture(scope="module")
def schemas():
    return json.loads(subprocess.check_output([sys.executable, "-I", AGENT.with_name("sdk_schemas.py")]))


@on_mock_clock
async def test_each_request_of_a_conversation_fits(tmp_path, api, schemas):
    effort = {"thinking": True} if api == "anthropic" else {"reasoning_effort": "high"}
    # OpenAI's own Chat Completions sends no reasoning, so its types have no field for any.
    thought = [] if api == "openai" else [think("hm")]
    with Rig(tmp_path, api, max_tokens=900, **effort) as rig:
        (rig.cwd / "a.png").write_bytes(PNG)
        image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
        looks = Say(*thought, "Looking.", call("read", "a", path="a.png"), call("read", "b", path="absent"))
        await rig.prompt(looks, Say(*thought, call("glob"), then="drop"), Say("Done."), blocks=[image])
        rig.session.model = "another"
        await rig.prompt()
    assert len(rig.model.requests) == 4
    validator = jsonschema.Draft202012Validator(closed(schemas[api]))
    for request in rig.model.requests:
        validator.validate(request)
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(request | {"unknown": 1})
