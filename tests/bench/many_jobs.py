"""Twenty jobs that all edit one line, while a person commits to the same branch."""

import json
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from support.daemon import Daemon, prompt
from support.worktrees import new_repository, start

JOBS = 20


def edit(word):
    """Adds the word to the file's one line. After a conflict, that line is the other side's."""
    return f"line=$(grep -v '^[<=>]' lib/a.txt | tail -n 1); echo $line {word} > lib/a.txt"


def main():
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder, "daemon")) as daemon:
        repository = new_repository(Path(folder, "repository"))
        repository.git("config", "user.name", "A")
        repository.git("config", "user.email", "a@example.com")
        (repository.path / ".git/info/exclude").write_text("plan\n")
        sessions = [start(daemon, repository, f"w{number}") for number in range(JOBS)]
        began, commits = time.monotonic(), 0
        for number, session in enumerate(sessions):
            (session.path / "plan").write_text(json.dumps([[["shell", edit(f"w{number}")]]] * JOBS))
            session.call("job.start", prompt=prompt("go"), until="true", land=True, maxTurns=JOBS)
        while any(session.get()["working"] for session in sessions):
            time.sleep(2)
            with suppress(subprocess.CalledProcessError):  # A landing holds the index's lock.
                repository.git("commit", "--allow-empty", "-qm", "By a person")
                commits += 1
        seconds, jobs = time.monotonic() - began, [session.get()["job"] for session in sessions]
        assert repository.git("log", "--first-parent", "--format=%s").count("By a person") == commits
        words = len(repository.git("show", "main:lib/a.txt").split()) - 1
    print(
        f"{JOBS} jobs on one line: {dict(Counter(job['reason'] for job in jobs))}, and {words} words on main"
    )
    print(
        f"They took {sum(job['turns'] for job in jobs)} turns and {seconds:.0f} s, beside {commits} commits"
    )


if __name__ == "__main__":
    main()
