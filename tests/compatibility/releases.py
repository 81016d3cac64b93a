"""What is kept of each release, in `recorded/VERSION`, and how it is saved and put back."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from support.daemon import AGENT

HERE = Path(__file__).parent
FOLDER = HERE / "recorded"
RELEASES = sorted(FOLDER.glob("*/"))
_PRAGMAS = ("auto_vacuum", "journal_mode", "application_id", "user_version")
#: What a release's home holds besides the journal, and the agents' own files beside it.
_KEPT = (
    "home/config.toml",
    "home/token",
    "home/browsers.json",
    "home/saved-rules.toml",
    "home/sessions/*/*",
    "home/trees/*/*.txt",
    "home/trees/*/conversation-*",
    "project*/agent.json",
    "project*/conversation-*",
)


class Placeholders:
    """Stands in for the paths and ports of one run, so that the files hold nothing of one machine.

    `reset` is when a usage limit ends: far off while recording, and the present when a test runs.
    """

    def __init__(self, folder, model_url, webhook_url, reset):
        self._values = {
            "@FOLDER@": str(folder),
            "@PYTHON@": sys.executable,
            "@AGENT@": str(AGENT),
            "@MODEL_URL@": model_url,
            "@WEBHOOK_URL@": webhook_url,
            "@RESET@": str(reset),
        }

    def fill(self, text):
        for name, value in self._values.items():
            text = text.replace(name, value)
        return text

    def blank(self, text):
        for name, value in self._values.items():
            text = text.replace(value, name)
        return text


def git(cwd, *arguments, input=None):
    env = {"PATH": os.defpath, "HOME": str(cwd), "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.com"}
        env[f"GIT_{role}_DATE"] = "2020-01-01T00:00:00Z"
    return subprocess.check_output(["git", *arguments], cwd=cwd, env=env, input=input, text=True)


def make_repository(folder):
    """Its one commit has the same id every time, so a saved worktree finds its base again."""
    (path := folder / "repository").mkdir()
    (path / "notes.txt").write_text("committed\n")
    (folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    for arguments in ("init -q -b main", "add .", "commit -m First"):
        git(path, *arguments.split())
    # The scripted agent leaves these traces in its directory.
    (path / ".git" / "info" / "exclude").write_text("heard\npids\ntwins\nconversation-*\n")
    return path


def save(folder, answers, placeholders, release):
    """Copy a dead daemon's folder into `release` as text, with `answers`, which is what its clients knew."""
    with closing(sqlite3.connect(folder / "home" / "journal.db")) as journal:
        pragmas = [f"PRAGMA {name} = {journal.execute(f'PRAGMA {name}').fetchone()[0]};" for name in _PRAGMAS]
        texts = {"journal.sql": "\n".join([*pragmas, *journal.iterdump(), ""])}
    texts["answers.json"] = json.dumps(answers, indent=1, ensure_ascii=False) + "\n"
    # Importing this makes every commit again, with the same id.
    texts["repository.txt"] = git(folder / "repository", "fast-export", "--all")
    for pattern in _KEPT:
        texts |= {f"files/{path.relative_to(folder)}": path.read_text() for path in folder.glob(pattern)}
    for name, text in texts.items():
        (release / name).parent.mkdir(parents=True, exist_ok=True)
        (release / name).write_text(placeholders.blank(text))


def restore(release, placeholders, folder):
    """The reverse of `save`. Returns the answers."""
    answers = json.loads(placeholders.fill((release / "answers.json").read_text()))
    repository = make_repository(folder)
    if (commits := release / "repository.txt").exists():
        git(repository, "fast-import", "--quiet", input=commits.read_text())
        git(repository, "reset", "--hard")
    for session in answers["session.list"]["sessions"]:
        if tree := session["worktree"]:
            if not commits.exists():
                git(repository, "branch", tree["branch"], tree["base"])
            git(repository, "worktree", "add", "-q", tree["path"], tree["branch"])
    for saved in filter(Path.is_file, (release / "files").rglob("*")):
        path = folder / saved.relative_to(release / "files")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_text(placeholders.fill(saved.read_text()))
    (path := folder / "home" / "journal.db").touch(0o600)
    with closing(sqlite3.connect(path)) as journal:
        journal.executescript(placeholders.fill((release / "journal.sql").read_text()))
    return answers
