"""The rlimit mark and the OOM score are in place before a program runs, and nothing else about it changes."""

import os
from pathlib import Path

import psutil
import pytest
import trio

from support.daemon import alive
from turnkeeper.protocol.platform import linux_marks
from turnkeeper.providers.interface import Command
from turnkeeper.providers.process.manager import TreeManager

pytestmark = pytest.mark.trio

RAISED_SCORE = min(1000, max(0, int(Path("/proc/self/oom_score_adj").read_text())) + 500)


@pytest.fixture
async def tree(tmp_path):
    async with TreeManager(tmp_path, 0.05).watched() as manager:
        yield (tree := manager.tree("s:1"))
        await tree.kill()  # This reaps the leader, and closes its pipes.


async def output(tree, *argv, env=None):
    leader = await tree.spawn(Command(argv, env or {}), "/")
    return leader.pid, b"".join([data async for data in leader.stdout])


async def test_orphan_that_a_wrapper_script_leaves_at_once_has_both_marks(tree, tmp_path, monkeypatch):
    open_process = trio.lowlevel.open_process

    async def return_late(argv, **options):
        """A busy daemon hears of the spawn only when the script has already finished."""
        process = await open_process(argv, **options)
        if str(script) in argv:  # The watcher is started in the same way, and never finishes.
            await trio.to_thread.run_sync(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        return process

    monkeypatch.setattr(trio.lowlevel, "open_process", return_late)
    script = tmp_path / "wrapper"
    script.write_text("#!/bin/sh\nenv -i setsid sh -c 'sleep 300 >/dev/null & echo $!'\n")
    script.chmod(0o700)
    orphan = int((await output(tree, str(script)))[1])
    score = int(await trio.Path(f"/proc/{orphan}/oom_score_adj").read_text())
    await tree.kill()
    if escaped := alive(orphan):
        psutil.Process(orphan).kill()
    assert (escaped, score) == (False, RAISED_SCORE)


async def test_environment_arrives_as_it_was_given(tree):
    env = {"a.b-c": "1", "BASH_FUNC_f%%": "() { :\n}", "IFS": "x", "OPTIND": "no", "_": "", "LANG": "none"}
    _, printed = await output(tree, "env", "-0", env=env)
    found = dict(entry.split("=", 1) for entry in printed.decode().split("\0")[:-1])
    (marker,) = (name for name in found if name.startswith("TURNKEEPER_TREE_"))
    assert found == {**env, "PWD": "/", marker: found[marker]}


async def test_pid_and_arguments_are_the_programs_own(tree):
    argv = ("/bin/sh", "-c", "echo $$; cat /proc/$$/cmdline; :", "--", "", "-n", "--help", "a=b c")
    pid, printed = await output(tree, *argv)
    assert printed.decode() == f"{pid}\n" + "".join(f"{word}\0" for word in argv)


@pytest.mark.parametrize(
    "argv",
    [("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"), ("ls", "/proc/self/fd")],
    ids=lambda a: a[0],
)
async def test_signals_and_descriptors_are_those_of_a_plain_spawn(tree, argv):
    plain = await trio.run_process(argv, capture_stdout=True)
    assert (await output(tree, *argv))[1] == plain.stdout


async def test_without_util_linux_the_marks_are_set_after_the_start(tree, monkeypatch, caplog):
    monkeypatch.setattr(linux_marks, "_find", lambda tool: f"/no/such/{tool}")
    monkeypatch.setattr(linux_marks, "_prefix_works", linux_marks._prefix_works.__wrapped__)
    leader = await tree.spawn(Command(("sleep", "300"), {}), "/")
    assert psutil.Process(leader.pid).rlimit(psutil.RLIMIT_LOCKS)[0] >= 2**61
    assert int(await trio.Path(f"/proc/{leader.pid}/oom_score_adj").read_text()) == RAISED_SCORE
    assert "/no/such/prlimit" in caplog.text


async def test_program_does_not_interrupt_the_daemon_when_it_wakes(tree):
    leader = await tree.spawn(Command(("sleep", "300"), {}), "/")
    assert os.sched_getscheduler(leader.pid) == os.SCHED_BATCH
