"""What a child is given, what a parent may do with it, and how mistakes are answered."""

import json
import sys

import pytest
import trio

from support.daemon import Daemon, until
from support.delegating import SLOW, Tools, child_of, parent_in_turn, tools_of
from support.jobs import spend
from support.terminal import launch
from support.worktrees import git


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_official_client_delegates_and_lands_through_the_command(daemon, repository, mode):
    import mcp  # This takes a second, which every worker would spend on collecting the file.

    arguments = [*daemon.command[1:], "mcp", "--provider", "scripted", "--cwd", str(repository.path)]
    git(repository.path, "config", "user.name", "Test")
    git(repository.path, "config", "user.email", "test@example.com")
    server = mcp.StdioServerParameters(
        command=sys.executable, args=arguments, env=daemon.env | {"FLAVOUR": "nut"}
    )

    async def delegate():
        async with mcp.Client(server, mode=mode) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, arguments)).structured_content

            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["spawn", "wait", "send", "status", "cancel", "diff", "land", "providers"]
            providers = {one["name"] for one in (await call("providers"))["providers"]}
            assert "spare" in providers and "absent" not in providers
            script = json.dumps([["file", "new.txt", "marzipan\n"], ["env", "FLAVOUR"]])
            child = await call("spawn", prompt=script, worktree="sweet")
            assert await call("wait") == {"results": [child | {"outcome": "completed", "text": '["nut"]'}]}
            assert "+marzipan" in (await call("diff", **child))["diff"]
            assert (await client.call_tool("land", child | {"check": "false"})).is_error
            assert (await call("land", **child, check="test -e new.txt"))["outcome"] == "landed"

    trio.run(delegate)
    assert (repository.path / "new.txt").read_text() == "marzipan\n"


def test_child_has_its_parents_environment_and_at_most_its_level(daemon):
    with parent_in_turn(daemon, approve="all", setEnv={"FLAVOUR": "nut"}) as (parent, tools):
        child = child_of(daemon, parent, tools.spawn([["env", "FLAVOUR"]], provider="Spare", title="Taste"))
        assert tools.wait() == [("completed", '["nut"]')]
    wanted = {"parentId": parent.id, "provider": "spare", "title": "Taste", "approve": "all"}
    assert wanted.items() <= child.get().items()
    parent.call("session.configure", approve="reads")
    assert child.get()["approve"] == "reads"


def test_mistakes_get_an_error_that_says_what_to_do_and_make_nothing(daemon):
    stranger = daemon.session().id
    with parent_in_turn(daemon) as (_, tools):
        for tool, arguments, words in [
            ("spawn", {}, "missing required field `prompt`"),
            ("spawn", {"prompt": " "}, "`prompt` is blank"),
            ("spawn", {"prompt": "x", "cwd": "/"}, "unknown field `cwd`. spawn takes: prompt, provider"),
            ("spawn", {"prompt": "x", "provider": "spar"}, "There is no provider `spar`"),
            ("spawn", {"prompt": "x", "provider": "absent"}, "`absent` cannot start"),
            ("spawn", {"prompt": "x", "worktree": "w"}, "git repository"),
            ("spawn", {"prompt": "x", "until": "make && git push origin"}, "may not be run"),
            ("wait", {"timeout": "soon"}, "Expected `float`, got `str` - at `$.timeout`"),
            ("wait", {"sessionIds": [stranger]}, "You have no child"),
            ("send", {"sessionId": stranger, "prompt": "x"}, "You have no child"),
            *(
                (tool, {"sessionId": stranger}, "You have no child")
                for tool in ("status", "cancel", "diff", "land")
            ),
        ]:
            assert words in tools.error(tool, **arguments)
        for line in [
            "{",
            "[]",
            '{"id": 1, "method": "approval.answer"}',
            "[" * 100_000,
            "x" * 10_000_000,
            '{"id": 1.5, "method": "ping"}',
        ]:
            tools.write(line)
            assert "error" in tools.read()
        assert tools.call("status") == {"children": []} and tools.wait() == []


def test_misspelt_provider_is_refused_by_the_command(daemon):
    assert "`spar` for --provider. Use one of: scripted" in daemon.cli("mcp", "--provider", "spar").stderr


def test_child_whose_worktree_is_being_set_up_is_not_finished_and_can_be_cancelled(tmp_path, repository):
    config = f"""[worktrees]\nsetup = ["sh", "-c", "until test -e {tmp_path}/ready; do sleep 0.05; done"]"""
    arguments = ["mcp", "--provider", "scripted", "--cwd", str(repository.path)]
    with Daemon(tmp_path / "daemon", config) as daemon, launch(daemon, *arguments) as bridge:
        tools = Tools(bridge)
        spawning = tools.send("spawn", prompt=SLOW, worktree="slow")
        (child,) = until(lambda: tools.call("status")["children"])
        assert child["state"] == "starting"
        assert "still working" in tools.error("land", sessionId=child["sessionId"])
        tools.call("cancel", sessionId=child["sessionId"])
        (tmp_path / "ready").touch()
        assert tools.result(spawning) and tools.wait() == [("cancelled", "")]


def test_limits_on_children_and_depth(daemon):
    with parent_in_turn(daemon) as (parent, tools):
        first, second = tools.spawn(SLOW), tools.spawn(SLOW)
        assert "Call wait, or cancel one" in tools.error("spawn", prompt="third")
        tools.call("cancel", sessionId=first)
        tools.spawn("third")
        with tools_of(child_of(daemon, parent, second)) as its_tools:
            grandchild = child_of(daemon, parent, its_tools.spawn(SLOW))
            assert "You have no child" in its_tools.error("cancel", sessionId=first)
        with tools_of(grandchild) as its_tools:
            assert "Do this work yourself" in its_tools.error("spawn", prompt="deeper")
        assert tools.call("status", sessionId=grandchild.id)["state"] in ("starting", "working")
        parent.cancel(parent.turn)


def test_delegating_asks_for_no_approval_but_a_check_or_a_landing_does(daemon):
    def ask(session, tool, **arguments):
        call = {"name": f"mcp__turnkeeper__{tool}", "rawInput": arguments}
        turn = session.start(["ask", tool, call])
        request = session.wait("approval.requested", turnId=turn)
        waits = until(lambda: (now := session.get())["state"] != "running" and now)["state"] == "waiting"
        session.cancel(turn)
        return waits and request

    parent = daemon.session(delegate=True)
    assert not ask(parent, "spawn", prompt="x")
    assert ask(parent, "spawn", prompt="x", until="make") and ask(parent, "land", sessionId="x")
    assert ask(daemon.session(), "spawn", prompt="x")


def test_commands_show_the_family_its_cost_and_a_child_that_waits(daemon):
    with parent_in_turn(daemon, title="Elder") as (parent, tools):
        tools.spawn([spend(1.5)], title="Cheap")
        tools.wait()
        child = child_of(daemon, parent, tools.spawn([spend(2), ["ask", "Delete it"]], title="Asker"))
        assert child.id in parent.wait("notice", code="child_waiting")["title"]
        assert tools.call("status", sessionId=child.id)["state"] == "waiting for the user"
        elder, cheap, asker = daemon.cli("ls", "--here", cwd=parent.project.path).stdout.splitlines()[1:]
        assert f"a reply to child {child.id}" in elder and "└ Cheap" in cheap and "└ Asker" in asker
        assert "cost: 3.50 USD" in daemon.cli("inspect", parent.id).stdout
        child.answer(child.wait("approval.requested"), "allow")
        assert tools.wait() == [("completed", "")] and "waitingChildren" not in parent.get()


def test_revision_that_the_server_does_not_know_is_refused_with_those_that_it_does(daemon):
    with tools_of(daemon.session(delegate=True)) as tools:
        params = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}}
        tools.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params}))
        error = tools.read()["error"]
    assert (error["code"], error["data"]) == (
        -32022,
        {"supported": ["2026-07-28"], "requested": "2099-01-01"},
    )
