"""A daemon whose scripted agent can run in a sandbox, and a user's repository."""

from contextlib import contextmanager
from pathlib import Path

from support.daemon import Daemon, prompt
from support.worktrees import new_repository


class Yard:
    """`home` has the user's files. It is the daemon's HOME or, if the daemon is shared, a folder in that."""

    def __init__(self, daemon, home):
        self.daemon, self.home = daemon, home
        self.repository = new_repository(home / "repository")
        self.git = self.repository.git
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")

    def session(self, *, sandbox=True, project=None, **params):
        place = {"sandbox": True} if sandbox else {"worktree": {"name": "w"}, "approve": "all"}
        session = self.daemon.session(project or self.repository, **place | params)
        session.path = Path(session.get()["cwd"])
        return session

    def configure(self, text):
        with (self.daemon.home / "config.toml").open("a") as config:
            config.write(f"\n{text}\n")
        self.daemon.connect().call("daemon.reload")

    def put(self, name, text, mode=0o755):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path


def shell(session, line):
    """Have the agent run a line in one turn, and return what it printed."""
    return session.run(["shell", f"{line}\ntrue"]).strip()


def job(session, line, **settings):
    job_id = session.call("job.start", prompt=prompt(["shell", f"{line}\ntrue"]), maxTurns=1, **settings)[
        "jobId"
    ]
    return session.wait("job.ended", jobId=job_id)


@contextmanager
def yard(folder):
    with Daemon(folder / "user") as daemon:
        yield Yard(daemon, daemon.folder)
