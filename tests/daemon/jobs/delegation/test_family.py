"""What a parent's job, queue, level and budget mean for its children, and theirs for it."""

from support.daemon import prompt, refusal, until
from support.delegating import SLOW, child_of, end_turn, parent_in_turn, tools_of
from support.jobs import ending, prompts, spend


def parent_with_job(daemon, *first_turn, **settings):
    parent = daemon.session(
        daemon.project().plan([*first_turn, ["say", "."], ["await_file", "end"]]), delegate=True
    )
    parent.call("job.start", prompt=prompt("the task"), **settings)
    parent.turn = parent.wait("message")["turnId"]
    return parent


def test_result_goes_ahead_of_a_scriptthat_waits_for_the_job(daemon):
    parent = parent_with_job(daemon)
    with tools_of(parent) as tools:
        child = tools.spawn(SLOW)
    end_turn(parent)
    deploy = parent.start("deploy", ifCompleted=True)
    parent.project.proceed()
    assert parent.ended(deploy)["outcome"] == "completed" and prompts(parent)[-1] == "deploy"
    job = parent.get()["job"]["jobId"]
    whose = [
        (event.get("jobId"), event.get("author", {}).get("id")) for event in parent.events.of("turn.queued")
    ]
    assert whose == [(job, None), (None, None), (job, child)]


def test_child_is_judged_by_the_lowest_level_above_it(daemon):
    models = [{"value": name, "name": name} for name in ("usual", "refused")]
    option = {"id": "model", "name": "Model", "type": "select", "currentValue": "usual", "options": models}
    trouble = {"session/set_config_option": {"code": -32603, "message": "No such model"}}
    project = daemon.project(opened={"configOptions": [option]}, trouble=trouble)
    with parent_in_turn(daemon, project, approve="all") as (parent, tools):
        child = child_of(daemon, parent, tools.spawn(SLOW))
        with tools_of(child) as its_tools:
            grandchild = child_of(
                daemon, parent, its_tools.spawn([["await_file", "ask"], ["ask", "Delete it"]])
            )
        parent.call("session.configure", approve="ask")
        (parent.project.path / "ask").touch()
        grandchild.wait("approval.requested")
        assert grandchild.get()["approvals"]
        refusal(parent.call, "session.configure", approve="none", config={"model": "refused"})
        assert parent.get()["approve"] == child.get()["approve"] == "none"
        assert grandchild.wait("approval.resolved")["by"] == "approve:none"
        parent.cancel(parent.turn)


def test_deleting_a_child_refunds_nothing(daemon):
    parent = parent_with_job(daemon, maxCost=9)
    with tools_of(parent) as tools:
        child = child_of(daemon, parent, tools.spawn([spend(1), *SLOW]))
        with tools_of(child) as its_tools:
            grandchild = child_of(daemon, parent, its_tools.spawn([spend(0.5)]))
            its_tools.wait()
        parent.project.proceed()
        tools.wait()
        for session in (child, grandchild):
            session.call("session.delete", force=True)
            assert parent.get()["totalUsage"]["cost"] == {"amount": 1.5, "currency": "USD"}
        assert child_of(daemon, parent, tools.spawn("more")).get()["job"]["maxCost"] == 2.5
    parent.cancel(parent.turn)


def test_child_whose_share_of_a_budget_would_not_hold_is_never_made(daemon):
    parent = parent_with_job(daemon, maxCost=9)
    with tools_of(parent) as tools:
        assert "--max-cost would not hold" in tools.error("spawn", prompt="go", provider="costless")
        assert tools.call("status") == {"children": []}
    parent.cancel(parent.turn)


def test_work_that_needs_review_is_not_cleared_by_another_prompt(daemon, repository):
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    (repository.path / "test_a.sh").write_text("test -e fixed")
    repository.git("add", ".")
    repository.git("commit", "-qm", "Test it")
    with parent_in_turn(daemon, repository) as (parent, tools):
        child = tools.spawn([["file", "test_a.sh", "true"]], worktree="weak", until="sh test_a.sh")
        for script in ([["say", "It is fine."]], [["file", "fixed", ""]]):
            assert [outcome for outcome, _ in tools.wait()] == ["needs_review"]
            assert "only the user can land it" in tools.error("land", sessionId=child)
            tools.call("send", sessionId=child, prompt=script)
        assert [outcome for outcome, _ in tools.wait()] == ["done"]
        parent.cancel(parent.turn)


def test_landing_has_the_childs_check_though_a_later_task_had_none(daemon, repository):
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    with parent_in_turn(daemon, repository) as (parent, tools):
        child = tools.spawn([["file", "work", ""]], worktree="checked", until="test ! -e broken")
        assert tools.wait() == [("done", "")]
        tools.call("send", sessionId=child, prompt=[["file", "broken", ""]])
        assert tools.wait() == [("completed", "")]
        assert "check_failed" in tools.error("land", sessionId=child)
        parent.cancel(parent.turn)


def test_parent_with_a_worktree_lands_a_child_on_no_branch_of_the_users(daemon, repository):
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    with parent_in_turn(daemon, repository, worktree={"name": "elder"}) as (parent, tools):
        child = tools.spawn([["file", "work", ""]], worktree="younger")
        assert tools.wait() == [("completed", "")]
        assert "only on these branches" in tools.error("land", sessionId=child, into="main")
        own = parent.get()["worktree"]["branch"]
        assert tools.call("land", sessionId=child, into=own)["outcome"] == "landed"
        parent.cancel(parent.turn)


def test_budget_in_dollars_does_not_count_yen_and_says_so(daemon):
    parent = parent_with_job(daemon, spend(1), maxCost=9)
    with tools_of(parent) as tools:
        tools.spawn([spend(300, "JPY"), ["say", "marzipan"]])
        assert tools.wait() == [("completed", "marzipan")]
    end_turn(parent)
    assert ending(parent) == ("done", "completed")
    assert "JPY" in parent.wait("notice", code="budget_unreported")["title"]
    assert parent.get()["totalUsage"] == {
        "cost": {"amount": 1, "currency": "USD"},
        "otherCosts": [{"amount": 300, "currency": "JPY"}],
    }


def test_stop_is_not_lost_in_a_crash_though_no_turn_was_running(own_daemon):
    parent = parent_with_job(own_daemon)
    with tools_of(parent) as tools:
        child = child_of(own_daemon, parent, tools.spawn(SLOW))
    end_turn(parent)
    parent.call("turn.cancel")
    own_daemon.kill()
    assert ending(own_daemon.start().attach(child)) == ("cancelled", "stopped")


def test_replies_to_a_long_wait_differ_so_that_it_is_no_circle(daemon):
    with parent_in_turn(daemon) as (parent, tools):
        tools.spawn(SLOW)
        first = tools.call("wait", timeout=0.05)
        assert until(lambda: tools.call("wait", timeout=0.2) != first) and first["unfinished"]
        parent.cancel(parent.turn)
