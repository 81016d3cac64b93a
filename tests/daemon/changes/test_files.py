"""`session.changes`. The console's tests cover the ordinary kinds of change."""

from support.daemon import refusal
from support.worktrees import start


def lines(file):
    return [line for hunk in file["hunks"] for line in hunk["lines"]]


def test_each_file_gets_its_own_hunks_whatever_its_name_and_content(daemon, repository):
    repository.git("config", "diff.suppressBlankEmpty", "true")
    (repository.path / "link").write_text("file\n")
    (repository.path / "text").write_text("a\n\nb\n")
    repository.git("add", ".")
    repository.git("commit", "-qm", "More")
    session = start(daemon, repository)
    work = (
        r"rm -r lib link; echo two > lib; ln -s text link; printf 'a\n\n@@ -1 +1 @@\fc' > text; "
        r"""echo star > ':*'; echo bytes > "$(printf 'n\377\t\nx')"; seq 501 > long"""
    )
    session.run(["shell", work])
    for turn in (None, 1):
        files = {file["path"]: file for file in session.call("session.changes", turn=turn)["files"]}
        assert "hunks" not in files.pop("long")
        (not_utf8,) = (path for path in files if path.startswith("n"))
        assert {path: (file["status"], lines(file)) for path, file in files.items()} == {
            ":*": ("added", ["+star"]),
            "lib": ("added", ["+two"]),
            "lib/a.txt": ("deleted", ["-one"]),
            "link": ("type_changed", ["-file", "+text", "\\ No newline at end of file"]),
            not_utf8: ("added", ["+bytes"]),
            "text": ("modified", [" a", " ", "-b", "+@@ -1 +1 @@\fc", "\\ No newline at end of file"]),
        }
        for path, count in ("long", 501), (not_utf8, 1):
            (file,) = session.call("session.changes", turn=turn, path=path)["files"]
            assert len(lines(file)) == count


def test_failure_of_git_has_a_reason_of_its_own(daemon, repository):
    session = start(daemon, repository)
    (repository.path / ".git/config").write_text("[broken")
    reason, message = refusal(session.call, "session.changes")
    assert reason == "git_failed" and "bad config line" in message
