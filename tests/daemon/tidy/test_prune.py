"""Pruning, retention, and what `doctor` says of the disk."""

import json
import shutil
import subprocess
import time

import pytest

from support import jobs, worktrees
from support.daemon import Daemon, Session, until
from support.delegating import SLOW, child_of, end_turn, parent_in_turn
from turnkeeper.daemon.cli.commands.prune import _progress
from turnkeeper.daemon.tidy.disk import survey
from turnkeeper.protocol.client import Client
from turnkeeper.protocol.home import Home


def asleep(session, *script):
    session.run(*script)
    session.call("session.suspend")
    return session


def remaining(daemon):
    return {one["sessionId"] for one in daemon.connect().call("session.list", archived=True)["sessions"]}


def test_many_sessions_go_together_and_are_listed_in_order_and_counted(own_daemon):
    first = asleep(own_daemon.session(), "hello")
    ids = [first.id]
    for _ in range(40):
        ids.append(first.call("session.fork")["sessionId"])
        first.connection.call("session.suspend", sessionId=ids[-1])
    awake = own_daemon.session()
    with Client.remote(own_daemon.url, own_daemon.token) as client:
        progress = _progress(client)
        result = first.connection.call("session.prune", olderThan=0)
        assert progress() == ": 41 sessions deleted"
    assert [one["sessionId"] for one in result["pruned"]] == ids[::-1] and remaining(own_daemon) == {awake.id}


def test_prune_frees_the_old_and_says_why_it_spares_the_rest(own_daemon, repository):
    daemon = own_daemon
    large = asleep(daemon.session(title="large", env=daemon.env), ["say", "liquorice ", 300_000])
    clean = asleep(worktrees.start(daemon, repository, "clean"), "hello")
    clean.call("session.archive")
    dirty = asleep(worktrees.start(daemon, repository, "dirty"), ["file", "new.txt", "new"])
    sharer = Session(dirty.connection, dirty.call("session.fork", sameWorktree=True)["sessionId"], repository)
    sharer.call("session.suspend")
    awake, waiting = daemon.session(), jobs.start(daemon, jobs.limit(4102444800), onLimit="wait")
    waiting.wait("job.paused")
    waiting.call("session.suspend")
    held = daemon.session()
    turn = held.pause(*jobs.NO_CREDIT)
    held.start("queued")
    held.project.proceed()
    held.ended(turn), held.call("session.suspend")
    recent = daemon.session()
    cut = time.time()
    asleep(recent, "hello")
    assert large.call("session.search", query="liquorice", wait=60)["hits"]
    everything = remaining(daemon)

    assert "needs a unit" in daemon.cli("prune", "--older-than", "30").stderr
    assert daemon.cli("prune", "--older-than", "30d").stdout == "No session is that old.\n"
    planned = daemon.cli("prune", "--older-than", "0", "--dry-run", "--here", cwd=repository.path).stdout
    assert "Would delete 1 session," in planned and "Would spare 2 sessions" in planned
    assert remaining(daemon) == everything and clean.path.exists()

    def used():
        return sum(path.stat().st_size for path in daemon.home.glob("*.db*"))

    before = used()
    asleep(recent, "again")
    result = recent.connection.call("session.prune", olderThan=time.time() - cut)
    assert [one["sessionId"] for one in result["pruned"]] == [clean.id, large.id]
    assert {one["sessionId"]: one["why"] for one in result["spared"]} == {
        **dict.fromkeys([dirty.id, sharer.id], "its worktree has changes that are not committed (new.txt)"),
        awake.id: "its agent is awake",
        waiting.id: "its job is open",
        held.id: "it has queued prompts",
    }
    assert remaining(daemon) == everything - {clean.id, large.id} and 4e6 < result["bytes"] < 8e6
    until(lambda: used() < before - 6e6)
    assert not clean.path.exists() and not (daemon.home / "sessions" / large.id).exists()
    assert repository.git("branch", "--format=%(refname:short)").split() == ["dirty", "main"]


def test_of_the_branches_that_hold_only_each_others_commits_one_is_spared(own_daemon, repository):
    first = worktrees.start(own_daemon, repository, "first")
    worktrees.commit(repository, "work.txt", cwd=first.path)
    tip = repository.git("rev-parse", "first")
    others = [worktrees.start(own_daemon, repository, f"copy{number}", base="first") for number in range(3)]
    apart = [worktrees.start(own_daemon, repository, f"apart{number}") for number in range(3)]
    for session in (first, *others, *apart):
        session.call("session.suspend")
    result = first.connection.call("session.prune", olderThan=0)
    assert result["prunedCount"] == 6 and "commits that no other branch has" in result["spared"][0]["why"]
    assert len(repository.git("branch", "--format=%(refname)", "--contains", tip).split()) == 1


def test_repository_cloned_into_an_ignored_folder_since_the_last_look_is_spared(own_daemon, repository):
    session = worktrees.start(own_daemon, repository)
    (session.path / "effects").mkdir()
    session.call("session.suspend")
    until(lambda: [*own_daemon.home.glob(f"sessions/{session.id}/*/finding-1.json")])
    repository.git("clone", "-q", ".", clone := session.path / "effects/clone")
    worktrees.commit(repository, "only-here.txt", cwd=clone)
    for dry_run in (True, False):
        (spared,) = session.connection.call("session.prune", olderThan=0, dryRun=dry_run)["spared"]
        assert "commits that only effects/clone has" in spared["why"]


def test_parent_and_child_are_spared_until_the_result_is_given(own_daemon):
    def spared():
        result = parent.connection.call("session.prune", olderThan=0)
        return {one["sessionId"]: one["why"] for one in result["spared"]}

    with parent_in_turn(own_daemon) as (parent, tools):
        child = child_of(own_daemon, parent, tools.spawn(SLOW))
        end_turn(parent)
    parent.call("session.suspend")
    assert spared()[parent.id] == f"it waits for its child {child.id}"
    with parent_in_turn(own_daemon) as (parent, tools):
        child = child_of(own_daemon, parent, tools.spawn("hello"))
        child.wait("job.ended"), child.call("session.suspend")
        assert spared()[child.id] == f"its parent {parent.id} waits for its result"
        assert tools.wait() == [("completed", "<hello>")]
        until(lambda: child.id not in spared())
    assert child.id not in remaining(own_daemon)


def test_retention_is_off_until_the_config_asks_for_it(own_daemon):
    old, awake = asleep(own_daemon.session(), "hello"), own_daemon.session()
    assert remaining(own_daemon) == {old.id, awake.id}
    with (own_daemon.home / "config.toml").open("a") as config:
        config.write('[retention]\nafter = "1ms"\n')
    old.connection.call("daemon.reload")
    until(lambda: "Deleted 1 expired sessions, and spared 1" in own_daemon.log)
    assert remaining(own_daemon) == {awake.id}


@pytest.mark.parametrize("prefix", ["", "sandboxed--"])
def test_scratch_tree_is_left_over_only_without_its_note(tmp_path, prefix):
    home, name = Home.at(tmp_path), "scratch-0123456789ab"
    (home.worktrees / f"{prefix}{name}").mkdir(parents=True)
    assert [one["kind"] for one in survey(home, None)["leftovers"]] == ["worktree"]
    home.sessions.mkdir()
    (home.sessions / f"{name}.json").touch()
    assert survey(home, None)["leftovers"] == []


@pytest.mark.slow
def test_doctor_measures_the_disk_and_finds_what_a_restored_backup_left(tmp_path, repository):
    with Daemon(tmp_path / "daemon") as daemon:
        kept = asleep(
            worktrees.start(daemon, repository, "kept"), ["shell", "head -c 2000000 /dev/urandom >big"]
        )
        kept.connection.call("daemon.backup", path=str(backup := tmp_path / "backup"))
        lost = daemon.session(repository, worktree={"name": "lost"}, env=daemon.env)
        paths = [lost.get()["cwd"], str(daemon.home / "sessions" / lost.id)]
        (daemon.home / "worktrees" / "the user's own").mkdir()
        assert kept.connection.call("daemon.disk")["leftovers"] == []
    shutil.copy(backup, daemon.home / "journal.db")

    def findings(subject):
        return [one for one in json.loads(daemon.cli("doctor", "--json").stdout) if one["subject"] == subject]

    files = sorted(daemon.home.iterdir())
    assert "1 session: journal " in (text := findings("disk")[0]["text"]) and "worktrees 2.0 MB" in text
    for finding, path in zip(findings("leftover"), paths, strict=True):
        assert path in finding["text"]
        subprocess.run(finding["fix"].rpartition("then: ")[2], shell=True, env=daemon.env, check=True)
    assert findings("leftover") == [] and sorted(daemon.home.iterdir()) == files
