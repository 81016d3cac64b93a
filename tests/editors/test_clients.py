"""Clients that others have written, unmodified."""

import asyncio
import json
import subprocess
from pathlib import Path

import acp
from acp import schema

from support.daemon import PATIENCE, prompt, until
from support.editor import INSTALLED, validate_all

MODES = {
    "currentModeId": "ask",
    "availableModes": [{"id": "ask", "name": "Ask"}, {"id": "plan", "name": "Plan"}],
}


def script(*steps):
    return prompt(*steps)[0]["text"]


def test_the_typescript_sdk_over_websocket(own_daemon, node):
    project = own_daemon.project(opened={"modes": MODES})
    done = subprocess.run(
        [
            node,
            "--input-type=module",
            "-",
            f"{own_daemon.url}/acp?provider=scripted",
            own_daemon.token,
            project.path,
        ],
        input=Path(__file__).with_name("sdk_client.mjs").read_text(),
        cwd=INSTALLED,
        env=own_daemon.env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["results"] == {
        "mode": "ask",
        "loadedMode": "plan",
        "approved": {"stopReason": "end_turn"},
        "withdrawn": True,
        "stopped": {"stopReason": "cancelled"},
        "next": {"stopReason": "end_turn"},
        "listed": 1,
        "gone": -32002,
    }
    assert project.trace("effects") == ["Run the job"]
    for connection in report["connections"]:
        validate_all(connection["sent"], connection["received"])
    first = report["connections"][0]
    sent = [one["params"]["update"] for one in first["received"] if one.get("method") == "session/update"]
    assert [update["sessionUpdate"] for update in first["updates"]] == [
        update["sessionUpdate"] for update in sent
    ]
    assert "".join(u["content"]["text"] for u in first["updates"] if "messageId" in u) == "ran again"


class PythonClient:
    def __init__(self):
        self.updates, self.heard = [], asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        self.heard.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=options[0].option_id)
        )

    def text(self):
        return "".join(one.content.text for one in self.updates if isinstance(one, schema.AgentMessageChunk))

    async def hear(self, text):
        while text not in self.text():
            self.heard.clear()
            await self.heard.wait()


def test_the_python_sdk_through_the_bridge_and_a_restart(own_daemon, recorded_bridge):
    project, client, reopened = own_daemon.project(), PythonClient(), PythonClient()

    async def drive():
        async with acp.spawn_agent_process(client, str(recorded_bridge), env=own_daemon.env) as (agent, _):

            async def run(*steps):
                return (
                    await agent.prompt(
                        session_id=id, prompt=[schema.TextContentBlock(type="text", text=script(*steps))]
                    )
                ).stop_reason

            assert (await agent.initialize(protocol_version=2)).protocol_version == 1
            id = (await agent.new_session(cwd=str(project.path), mcp_servers=[])).session_id
            assert await run(["ask"], ["say", "ran;"]) == "end_turn"

            hung = asyncio.create_task(run(["say", "hung;"], ["hang"]))
            await client.hear("hung;")
            await agent.cancel(session_id=id)
            assert await hung == "cancelled"

            cut_off = asyncio.create_task(run(["say", "cut off;"], ["hang"]))
            await client.hear("cut off;")
            own_daemon.stop()
            own_daemon.start()
            (error,) = await asyncio.gather(cut_off, return_exceptions=True)
            assert "The daemon stopped" in str(error)
            assert await run(["say", "back"]) == "end_turn"
            await client.hear("back")

        async with acp.spawn_agent_process(reopened, str(recorded_bridge), env=own_daemon.env) as (agent, _):
            await agent.initialize(protocol_version=1)
            (listed,) = (await agent.list_sessions(cwd=str(project.path))).sessions
            await agent.load_session(cwd=listed.cwd, session_id=listed.session_id, mcp_servers=[])
            await reopened.hear("back")

    asyncio.run(asyncio.wait_for(drive(), PATIENCE))
    assert client.text() == "ran;hung;cut off;back"
    assert reopened.text().startswith("ran;hung;cut off;") and "The daemon stopped" in reopened.text()
    assert project.trace("effects") == ["Run the job"]


def test_acpx(own_daemon, node, recorded_bridge):
    project = own_daemon.project()
    command = [node, INSTALLED / "node_modules/acpx/dist/cli.js", "--agent", recorded_bridge]
    command += ["--format", "quiet", "--approve-all"]
    options = {"cwd": project.path, "env": own_daemon.env, "stdin": subprocess.DEVNULL, "text": True}

    def acpx(*arguments):
        done = subprocess.run([*command, *arguments], capture_output=True, timeout=PATIENCE, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    acpx("sessions", "new")
    assert acpx("prompt", script(["ask"], ["say", "ran"])) == "ran"
    assert project.trace("effects") == ["Run the job"]
    with subprocess.Popen(
        [*command, "prompt", script(["hang"])], stdout=subprocess.DEVNULL, **options
    ) as hung:
        until(lambda: len(project.heard("session/prompt")) == 2)
        acpx("cancel")
        hung.wait(PATIENCE)
    assert acpx("prompt", "again") == "<again>"
    acpx("sessions", "close")

    connection = own_daemon.connect()
    (session,) = connection.call("session.list")["sessions"]
    events = connection.call("session.history", sessionId=session["sessionId"])["events"]
    assert [event["outcome"] for event in events if event["type"] == "turn.ended"] == [
        "completed",
        "cancelled",
        "completed",
    ]
