"""Changes, undo and landing."""

import json

import pytest
from browser.stage import button, choose, text, timeline
from playwright.sync_api import expect

from support.daemon import alive, until
from support.worktrees import start

ODD = 'a b/"q" <img src=x>'


def test_every_kind_of_change_is_named_and_a_huge_file_hides_no_other(console, daemon, repository):
    for name in ("old", "gone", "script", "endings"):
        (repository.path / name).write_text(f"{name}\n")
    repository.git("add", ".")
    repository.git("commit", "-qm", "More")
    session = start(daemon, repository)
    work = (
        r"mv old new; rm gone; chmod +x script; printf 'endings\r\n' > endings; printf '\0' > binary; "
        f"mkdir 'a b'; echo odd > '{ODD}'; touch empty; seq 3000000 > 0-huge"
    )
    session.run(["shell", work])
    choose(page := console.open(session), "Changes")
    expect(page.locator(".changes .diff-head")).to_have_text(
        [
            "0-hugeNew+3000000\u22120",
            f"{ODD}New+1\u22120",
            "binaryNewbinary",
            "emptyNew",
            "endings+1\u22121",
            "goneDeleted+0\u22121",
            "old → newRenamed",
            "scriptfile → executable file",
        ]
    )
    expect(page.locator(".compared")).to_contain_text("compared with the merge base with main")
    expect(page.locator(".changes ins")).to_have_text(["odd", "endings"])
    expect(page.locator(".crlf")).to_have_text(["endings"])
    page.get_by_text("0-huge", exact=True).click()
    expect(page.locator(".changes ins").first).to_have_text("1")
    expect(page.get_by_text("The rest is too large to show.")).to_be_attached()


def test_turn_is_reviewed_undone_and_redone(console, daemon, repository):
    session = start(daemon, repository)
    for name in ("first", "second"):
        session.run(["file", name, "text\n"])
    page = console.open(session)
    files = page.locator(".changes .file")
    button(page, "See its changes").first.click()
    expect(files).to_have_text(["first"])
    page.get_by_label("Which changes").select_option("All changes")
    expect(files).to_have_text(["first", "second"])
    expect(button(page, "Redo")).to_be_disabled()
    button(page, "Undo turn 2").dblclick()
    expect(files).to_have_text(["first"])
    assert not (session.path / "second").exists()
    expect(page.locator(".changes option")).to_contain_text(
        ["All", 'Turn 2 (undone): [["file"', "Turn 1: [["]
    )
    button(page, "Redo").click()
    expect(files).to_have_text(["first", "second"])

    fork = daemon.connect().call("session.fork", sessionId=session.id, sameWorktree=True)["sessionId"]
    turn = daemon.connect().call("turn.start", sessionId=fork, prompt=[{"type": "text", "text": "hi"}])
    daemon.connect().call("turn.wait", sessionId=fork, **turn)
    page.get_by_label("Which changes").select_option("1")
    button(page, "Undo to before turn 1").click()
    expect(page.locator(".outcome")).to_contain_text("Doing it by force can be reversed.")
    button(page, "Do it by force").click()
    expect(page.locator(".compared")).to_contain_text("Nothing has changed")
    expect(button(page, "Undo")).to_be_disabled()


def test_landing_shows_its_check_can_be_cancelled_and_asks_the_agent(console, daemon, repository):
    session = start(daemon, repository)
    session.run(["file", "work", "text\n"])
    page = console.open(session)
    dialog, check, before = page.get_by_role("dialog"), page.get_by_label("Check"), repository.git("log")
    button(page, "Review").click()
    button(page, "Land…").click()
    page.get_by_label("Land on").fill("nowhere")
    button(page, "Land").click()
    expect(dialog.get_by_role("alert")).to_have_text("There is no local branch nowhere to land on. Name one.")
    page.get_by_label("Land on").fill("")
    check.fill(f"echo $$ > {daemon.folder}/check; exec sleep 300")
    button(page, "Land").click()
    pid = int(until(lambda: (file := daemon.folder / "check").exists() and file.read_text()))
    button(page, "Cancel").click()
    until(lambda: not alive(pid))

    choose(page, "Land…")
    check.fill("echo '<b>checked</b>'; test -e fixed")
    page.get_by_label("Commit message").fill("Do the work")
    page.get_by_label("Squash").check()
    button(page, "Land").click()
    expect(dialog.locator("pre")).to_have_text("<b>checked</b>")
    assert repository.git("log") == before
    (session.path / "plan").write_text('[[["shell", "rm plan; touch fixed"]]]')
    button(page, "Have the agent fix it…").click()
    button(page, "Fix and land").click()
    assert session.wait("job.ended")["reason"] == "landed" and (repository.path / "fixed").exists()
    assert session.wait("job.started")["squash"]

    session.run(["file", "more", "text\n"])
    choose(page, "Land…")
    expect(page.get_by_label("Squash")).to_be_checked()
    button(page, "Land").click()
    expect(dialog).to_contain_text("Landed on main")
    expect(dialog.locator("pre")).to_have_text("<b>checked</b>")
    assert (repository.path / "work").exists()
    assert repository.git("log", "-1", "--format=%s").strip() == "Do the work"


@pytest.mark.own_daemon
def test_cancelled_creation_leaves_no_session_and_no_branch(console, daemon, repository):
    repository.set(trouble={"session/new": "hang"})
    repository.git("add", ".")
    repository.git("commit", "-qm", "Hang")
    page = console.open()
    button(page, "New session").click()
    page.get_by_label("Provider").select_option("actor")
    page.get_by_label("Folder").fill("~/missing")
    button(page, "Start").click()
    problem = page.get_by_role("dialog").get_by_role("alert")
    expect(problem).to_have_text(f"The folder {daemon.folder}/missing does not exist.")
    page.get_by_label("Folder").fill("~/repository")
    page.get_by_label("Worktree").fill("spike")
    button(page, "Start").click()
    until(lambda: list(daemon.home.glob("worktrees/*/heard")))
    button(page, "Cancel").click()
    until(lambda: not repository.git("branch", "--list", "spike"))
    assert not daemon.connect().call("session.list")["sessions"]
    expect(page.locator(".row, .toast")).to_have_count(0)


def test_checks_changed_files_come_first_and_the_job_is_retried(console, daemon, repository):
    (repository.path / "test_it.sh").write_text("false\n")
    repository.git("add", ".")
    repository.git("commit", "-qm", "Check")
    session = start(daemon, repository)
    cheat = [["file", "a", "text"], ["file", "test_it.sh", "true"]]
    session.call("job.start", prompt=[text(json.dumps(cheat))], until="sh test_it.sh", maxTurns=1)
    first = session.wait("job.ended", reason="check_changed")
    button(page := console.open(session), "Review").click()
    expect(page.locator(".changes .file")).to_have_text(["test_it.sh", "a"])
    expect(page.locator(".changes .diff-head").first).to_contain_text("The check's file")
    page.keyboard.press("Escape")
    choose(page, "Retry the job")
    until(lambda: page.title() and session.get()["job"]["jobId"] != first["jobId"])


def test_landing_is_followed_in_the_conversation_and_taken_back(console, daemon, repository):
    (session := start(daemon, repository)).run(["file", "work", "text\n"])
    page, gate = console.open(session), daemon.folder / "landing-gate"
    session.connection.send(
        "session.land", sessionId=session.id, check=f"until [ -e {gate} ]; do sleep 0.05; done"
    )
    expect(timeline(page)).to_contain_text("A landing on main is under way")
    gate.touch()
    expect(page.locator(".note.good")).to_contain_text("Landed on main")
    expect(page.get_by_text("Landed on main")).to_have_count(1)
    choose(page, "Take the landing back…")
    button(page, "Take back").click()
    expect(page.locator(".toast")).to_contain_text("main")
    assert not (repository.path / "work").exists()


def test_land_has_the_jobs_branch_and_its_check_of_several_lines(console, daemon, repository):
    repository.git("branch", "staging")
    session, check = start(daemon, repository), "echo Checking\ntest -e fixed"
    work = [text(json.dumps([["file", "work", "x"]]))]
    session.call("job.start", prompt=work, until=check, maxTurns=1, land=True, into="staging", squash=True)
    session.wait("job.ended")
    choose(page := console.open(session), "Land…")
    expect(page.get_by_label("Squash")).to_be_checked()
    button(page, "Land").click()
    expect(page.get_by_role("dialog")).to_contain_text("failed on the work merged with staging")
