"""The methods that show, undo and land what a session changed in its files."""

import shlex
from typing import NotRequired, TypedDict

from attrs import field, frozen

from ..errors import BadParameters
from ..limits import LANDING_CHARACTERS
from .base import Method, at_least, check_name

_MOST_SESSIONS = 1000


class ChangedFile(TypedDict):
    path: str
    #: Counts of lines. Both are null for a binary file.
    added: int | None
    removed: int | None


class Unrecorded(TypedDict):
    path: str
    reason: str


class Diff(TypedDict):
    diff: str
    truncated: bool
    #: The commit that the files are compared with, and what it is in words.
    base: str
    baseName: str
    #: The patch's exact bytes, if `diff` cannot hold them.
    diffBase64: NotRequired[str]
    files: NotRequired[list[ChangedFile]]
    #: For a turn: the paths that its checkpoints left out.
    unrecorded: NotRequired[list[Unrecorded]]


@frozen
class SessionDiff(Method[Diff]):
    """The session's changes as a patch: since its worktree's merge base, or else since HEAD.

    If all of a worktree's work has landed, the patch is the last landing's.
    """

    method = "session.diff"
    session_id: str
    #: Only what this turn changed. Turns count from 1, and only those whose prompt reached the agent.
    turn: int | None = field(default=None, validator=at_least(1))
    #: Return `files` in place of the patch.
    stat: bool = False
    #: Include the content of binary files, and return `diffBase64` if the patch is not UTF-8.
    exact: bool = False


class Hunk(TypedDict):
    #: The number of the hunk's first line, before and after the change.
    oldStart: int
    newStart: int
    #: The line that git takes for the start of the enclosing function or section.
    heading: str
    #: Each begins with `+`, `-` or a space, and keeps any carriage return. One that begins with a
    #: backslash says that the line before it has no newline.
    lines: list[str]


class FileChange(ChangedFile):
    #: `added`, `deleted`, `modified`, `renamed` (from `oldPath`) or `type_changed`.
    status: str
    oldPath: str | None
    #: Git's modes, such as `100755`. Null where there is no file.
    oldMode: str | None
    newMode: str | None
    #: Left out for a large file, and after the first 20. Ask for those by `path`.
    hunks: NotRequired[list[Hunk]]
    #: The hunks stop after 4 MiB.
    truncated: NotRequired[bool]


class FileChanges(TypedDict):
    files: list[FileChange]
    #: These three are as in `session.diff`.
    base: str
    baseName: str
    unrecorded: list[Unrecorded]


@frozen
class SessionChanges(Method[FileChanges]):
    """The changes that `session.diff` shows, as a list of files with their hunks. Renames are found."""

    method = "session.changes"
    session_id: str
    turn: int | None = field(default=None, validator=at_least(1))
    #: List only this file, with its hunks even if it is large.
    path: str | None = None


class Checkpoint(TypedDict):
    #: `before-N` or `after-N` for turn N, or `saved-N` for what an undo or a redo replaced.
    name: str
    description: str
    time: float
    turnId: str | None
    #: The N of `before-N`. Null for the other checkpoints.
    beforeTurn: int | None
    #: The git commit whose tree has the files, and the commit that was checked out.
    commit: str
    head: str | None


class Checkpoints(TypedDict):
    #: The git repository that has the checkpoints' commits.
    repository: str
    checkpoints: list[Checkpoint]
    #: The names of the checkpoints that an undo and a redo would restore. Null if there is nothing to do.
    nextUndo: str | None
    nextRedo: str | None
    #: The number of the turn that an undo would go back to before. Null if it would go anywhere else.
    nextUndoTurn: int | None
    #: The numbers of the turns that have been undone, and not redone.
    undoneTurns: list[int]


@frozen
class SessionCheckpoints(Method[Checkpoints]):
    """The recorded states of a worktree session's files, oldest first."""

    method = "session.checkpoints"
    session_id: str


class Restored(TypedDict):
    checkpoint: Checkpoint
    #: The name of the checkpoint that holds what was replaced.
    saved: str
    files: list[str]
    #: The paths that were left as they are.
    unrestored: list[Unrecorded]


@frozen
class SessionUndo(Method[Restored]):
    """Records the present, then puts the files and the branch back. By default, it goes back one turn."""

    method = "session.undo"
    session_id: str
    #: Go back to before this turn.
    turn: int | None = field(default=None, validator=at_least(1))
    #: Go to the checkpoint with this name.
    to: str | None = None
    #: Even if that takes back the work of another session, which shares the worktree or has landed in it.
    force: bool = False

    def __attrs_post_init__(self) -> None:
        if self.turn is not None and self.to is not None:
            raise BadParameters("takes `turn` or `to`, not both")


@frozen
class SessionRedo(Method[Restored]):
    """Records the present, then reverses the last undo."""

    method = "session.redo"
    session_id: str
    force: bool = False


class Landed(TypedDict):
    #: `landed`, `taken_back` or `unchanged`. Or, with nothing changed: `conflict`, `unfinished` (a merge or
    #: rebase in the worktree), `blocked` (by unsaved changes in the branch's checkout), `takes_back` (work
    #: that landed earlier), `conflict_markers`, `ignored_copy`, `submodule_behind`, `runs_outside` (the
    #: sandbox), `commit_failed`, `check_failed` or `cancelled`.
    outcome: str
    message: str
    branch: str
    #: If the branch has moved: its tip now, and before.
    commit: str | None
    previous: str | None
    #: The files that conflict or are in the way, or else those that the work changes.
    files: list[str]
    #: Those of the files that are new to the branch.
    added: list[str]
    #: The files that are not work, as only set-up, a check or an undone turn made them.
    leftOut: list[str]
    #: The end of what the check, or the failed commit, printed.
    output: str
    #: A prompt that asks the agent to put the failure right.
    prompt: str | None


@frozen
class SessionLand(Method[Landed]):
    """Merges the worktree's work, committed or not, into a branch.

    The landing goes on if the client leaves.
    `request.cancel` stops it, as does `turn.cancel` with no `turnId`.
    """

    method = "session.land"
    cancellable = True
    session_id: str
    #: By default, the branch that the worktree came from.
    into: str | None = field(default=None, validator=check_name)
    squash: bool = False
    #: A shell line that must succeed on the merged tree. By default, the check of the latest job.
    check: str | None = None
    #: The commit's message.
    message: str | None = None
    no_check: bool = False
    #: Even if the outcome would be `conflict_markers`, `ignored_copy`, `submodule_behind` or `runs_outside`.
    force: bool = False

    def __attrs_post_init__(self) -> None:
        if self.check is not None and self.no_check:
            raise BadParameters("takes `check` or `noCheck`, not both")
        # An unset shell variable would otherwise make a check that always passes.
        for name, text in ("check", self.check), ("message", self.message):
            if text is not None and (not text.strip() or "\0" in text or len(text) > LANDING_CHARACTERS):
                raise BadParameters(f"needs `{name}` to be text, of 1 to {LANDING_CHARACTERS} characters")

    def repair_command(self) -> str:
        """The command's arguments that have the agent put this landing's failure right, and land again."""
        words = [
            "land",
            self.session_id,
            "--repair",
            *["--squash"] * self.squash,
            *["--no-check"] * self.no_check,
        ]
        for option, value in ("--into", self.into), ("--check", self.check):
            words += [option, value] if value else []
        return shlex.join(words)


@frozen
class SessionUndoLanding(Method[Landed]):
    """Takes back the last landing. The branch goes back, or gets a revert if it has moved or been pushed."""

    method = "session.undoLanding"
    cancellable = True
    session_id: str


class UnlandedWork(TypedDict):
    sessionId: str
    #: In words, such as "commits that no other branch has". Null if there is none.
    work: str | None
    #: Whether any of its work has landed.
    landed: bool


class Unlanded(TypedDict):
    #: A session that has no worktree, or that no longer exists, is left out.
    worktrees: list[UnlandedWork]


@frozen
class SessionUnlanded(Method[Unlanded]):
    """What each session's worktree holds that exists nowhere else. Git is asked if any file has changed."""

    method = "session.unlanded"
    session_ids: list[str]
    #: Answer after this many seconds, without the sessions that git has yet to examine.
    timeout: float | None = None

    def __attrs_post_init__(self) -> None:
        if len(self.session_ids) > _MOST_SESSIONS:
            raise BadParameters(f"needs `sessionIds` to have at most {_MOST_SESSIONS:,} ids")
        if self.timeout is not None and not 0 < self.timeout < 1e9:
            raise BadParameters("needs `timeout` to be more than 0, and less than 10^9")
