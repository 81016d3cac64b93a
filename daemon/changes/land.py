"""`session.land` and `session.undoLanding`, with their outcomes in words for the user and for the agent."""

import re
from collections.abc import Sequence

import trio
from attrs import evolve

from ...protocol.errors import Busy, Invalid, NotFound
from ...protocol.methods import Landed, SessionLand, SessionUndoLanding
from ...protocol.text import clip, shorten
from ..git.command import ABSENT, named
from ..git.status import unfinished_operation
from ..sandbox import inner_git
from .access import Sessions, name_turns, open_workspace, require_no_turn, running_in_worktree, workspace_of
from .ignored_files import worth_keeping
from .landing import Landing, Outcome
from .landings import unmoved
from .ledger import has_landed
from .missing_dependencies import CANNOT_RUN, with_advice
from .workspace import Work, Workspace, local_name

_QUOTED_CHARACTERS, _SUMMARY_CHARACTERS = 1500, 4000
#: A first sentence or heading of three words or more, and up to 72 characters, that is no question.
_SUBJECT = re.compile(r"[#* ]*+(?=\S+ \S+ \S)([^\n?]{1,72}?)(?:[.!:]\**(?:\s|$)|\n|$)")
#: The status of `git commit` when git itself fails, as for want of an identity. A hook's refusal gives 1.
_GIT_DIED = 128
_GIT_ERROR = re.compile(r"(?m)^(?:error|fatal): .*")


class Unchecked(Busy):
    def __init__(self) -> None:
        super().__init__("A turn has run since the job's check, so the check has to run again.")


def _what_changed(outcome: Outcome) -> str:
    added = {path for path, one in outcome.changes.items() if one.old.mode == ABSENT}
    deleted = {path for path, one in outcome.changes.items() if one.new.mode == ABSENT}
    groups = {"changed": outcome.changes.keys() - added - deleted, "added": added, "deleted": deleted}
    return "; ".join(f"{verb} {named(paths)}" for verb, paths in groups.items() if paths)


def _lost(branch: str, base: str) -> str:
    return f"The worktree began at {base[:12]}, which {branch} does not have"


def _explain(
    branch: str, check: str | None, outcome: Outcome, ignored: Sequence[str] = ()
) -> tuple[str, str | None]:
    """What happened, and the prompt that asks the agent to put it right, if the agent can."""
    files, output = named(outcome.files), shorten(outcome.output, _QUOTED_CHARACTERS)
    if outcome.move:
        verb = "Landed on" if outcome.kind == "landed" else "Took the landing back from"
        tips = f"which moved from {str(outcome.move.old)[:12]} to {str(outcome.move.new)[:12]}"
        return f"{verb} {branch}, {tips}: {_what_changed(outcome)}.", None
    match outcome.kind:
        case "takes_back":
            cause = f"This would take back work that landed earlier and is gone from the worktree: {files}."
            task = f"Commit your work and merge the branch {branch} into it, which brings that work back."
            return cause, f"{cause} {task} If you meant to remove any of it, remove it again after the merge."
        case "unchanged":
            return f"{branch} has all of this session's work already.", None
        case "blocked":
            cause = f"Unsaved changes in {outcome.checkout} are in the way: {files}."
            return f"{cause} Commit, stash or move them, then try again.", None
        case "conflict" if outcome.lost_base:
            cause = f"The work conflicts with {branch} in: {files}. {_lost(branch, outcome.lost_base)}."
            rebase = f"git rebase --onto {branch} {outcome.lost_base[:12]}"
            return cause, f"{cause} Commit your work, run `{rebase}`, and resolve the conflicts."
        case "conflict":
            task = f"Commit your work, merge the branch {branch} into it, resolve the conflicts in {files}"
            return f"The work conflicts with {branch} in: {files}.", f"{task}, and commit the merge."
        case "unfinished" if outcome.output:
            return outcome.output, outcome.output
        case "unfinished":
            where = f", with conflicts in: {files}" if files else ""
            cause = f"The worktree is in the middle of a merge, rebase or cherry-pick{where}."
            return cause, f"{cause} Finish it, and `git add` each file that `git status` shows as unmerged."
        case "conflict_markers":
            cause = f"The work has conflict markers in: {files}."
            return f"{cause} If they are meant, land by force.", f"{cause} Resolve those conflicts."
        case "ignored_copy":
            fault = "are ignored ones, or have their bytes, and may be secret"
            cause = f"The work has files that {fault}: {files}."
            task = "Remove them, from your commits too."
            return f"{cause} If they are meant, land by force.", f"{cause} {task}\n{output}".strip()
        case "submodule_behind":
            cause = f"The work would move these submodules back from where {branch} has them: {files}."
            task = f"If that is not meant, run `git checkout {branch} -- PATH` and `git submodule update`."
            return f"{cause} If that is meant, land by force.", f"{cause} {task}"
        case "runs_outside":
            cause = f"These would run outside the sandbox, from the PATH or a Python environment: {files}."
            return f"{cause} Read them, and then land by force.", None
        case "check_failed":
            line = f"`{clip(check or '', _QUOTED_CHARACTERS)}`"
            task = f"Commit your work and merge the branch {branch} into it. Then make {line} pass."
            cause = f"The check {line} failed on the work merged with {branch}. The work changes: {files}."
            prompt = f"{task} On the merged tree, its output ends:\n{output}"
            advised = with_advice(cause, outcome.status, outcome.output, ignored)
            return advised, None if outcome.status in CANNOT_RUN else prompt
        case "commit_failed" if outcome.status == _GIT_DIED:
            said = clip(" ".join(_GIT_ERROR.findall(outcome.output)) or outcome.output, 500)
            fix = "Check git's settings, such as `user.name`, `user.email` and signing, then try again."
            return f"Git could not make the commit on {branch} ({said}). {fix}", None
    said = clip(outcome.output.strip().rpartition("\n")[2], 500)
    cause = f"Git could not make the commit on {branch} ({said}). It changes: {files}."
    return cause, f"Committing your work failed. Fix the cause, if it is in the files. Git said:\n{output}"


def _result(branch: str, outcome: Outcome, message: str, prompt: str | None = None) -> Landed:
    return {
        **unmoved(outcome.kind, message, branch),
        "commit": outcome.move.new if outcome.move else None,
        "previous": outcome.move.old if outcome.move else None,
        "files": outcome.files,
        "added": [path for path, one in outcome.changes.items() if one.old.mode == ABSENT],
        "output": outcome.output,
        "prompt": prompt,
    }


def commit_message(title: str, summary: str) -> str:
    """The agent's summary, under its own first sentence if that can be a subject, and otherwise the title."""
    summary = clip(summary.strip(), _SUMMARY_CHARACTERS)
    if first := _SUBJECT.match(summary):
        title, summary = first[1].strip("* ").replace("`", ""), summary[first.end() :].strip()
    return f"{title}\n\n{summary}".strip()


async def target_branch(workspace: Workspace, wanted: str | None) -> str:
    git, worktree = workspace.repository, workspace.worktree
    if wanted is None:
        if worktree.base_ref is None:
            cause = "The worktree began at a commit or a tag, and not on a branch"
            raise Invalid(f"{cause}. Name one.", parameter="into")
        wanted = local_name(worktree.base_ref)
    if not await git.branch_tip(wanted):
        raise Invalid(f"There is no local branch `{clip(wanted)}` to land on. Name one.", parameter="into")
    if await git.checkout_of(wanted) == worktree.path or wanted == worktree.branch:
        raise Invalid(f"`{wanted}` is the session's own branch. Name another.", parameter="into")
    return wanted


async def _finished_work(workspace: Workspace, target: str) -> Work | Outcome:
    git, own_branch, status = workspace.git, workspace.worktree.branch, await workspace.status()
    if status.conflicts or await unfinished_operation(git) or inner_git.is_unfinished(git.cwd):
        return Outcome("unfinished", list(status.conflicts))
    if left := inner_git.branch_left(git.cwd):
        cause = f"The sandbox's HEAD lacks commits of `{left}`, which would not land"
        fix = f"Check out or merge that branch there, or run `git checkout -B {left}` to drop them"
        return Outcome("unfinished", output=f"{cause}. {fix}.")
    own, others = f"refs/heads/{own_branch}", ("HEAD", f"refs/heads/{target}")
    if status.branch is None and await git.answer("rev-list", "-1", own, "--not", *others, "--"):
        cause = f"The worktree's HEAD is detached, and lacks commits of `{own_branch}`, which would not land"
        raise Invalid(f"{cause}. Check out that branch there, or make a branch at HEAD to land without them.")
    return await workspace.take_work(status)


async def _work_between_turns(
    sessions: Sessions, session_id: str, branch: str, checked_turns: str | None
) -> Work | Outcome:
    while True:
        async with open_workspace(sessions, session_id) as workspace:
            if not (busy := running_in_worktree(sessions, session_id)):
                if checked_turns not in (None, name_turns(sessions, session_id)):
                    raise Unchecked
                return await _finished_work(workspace, branch)
            committed = sessions.workspaces.journal.next_commit(busy)
        await committed.wait()


async def _has_worked(sessions: Sessions, workspace: Workspace, work: Work) -> bool:
    """Whether the worktree has work that it lacked before the session's first turn, and has never landed."""
    turns = sessions.workspaces.journal.delivered_turns(workspace.session_id)
    began = await workspace.checkpoints.get(f"before/{turns[0]}") if turns else None
    if not began or has_landed(workspace.ledger.folder):
        return False
    changes = await workspace.with_checkpoints.differences(began.tree, work.snapshot.tree)
    return bool(changes.keys() - workspace.by_products.ever(changes))


async def land(
    sessions: Sessions,
    request: SessionLand,
    give_up: trio.Event | None = None,
    checked_turns: str | None = None,
) -> Landed:
    """A caller that gives `give_up`, to stop the landing with, also has it wait for any turn to end.

    `checked_turns` is from `name_turns`. If a turn has run since, this raises `Unchecked`.
    """
    id, workspaces = request.session_id, sessions.workspaces
    session, workspace = sessions.get(id), await workspace_of(sessions, id)
    if give_up is None:
        give_up = trio.Event()
        require_no_turn(sessions, id)
    branch = await target_branch(workspace, request.into)
    if request.check is None and not request.no_check and session.job:
        request = evolve(request, check=session.job.until)
    title = " ".join((session.title or "").split()) or f"Land {workspace.worktree.branch}"

    async def perform(landing_id: str) -> tuple[Landed, str]:
        await workspaces.transitions.settle_in(workspace.worktree.path)
        if isinstance(work := await _work_between_turns(sessions, id, branch, checked_turns), Outcome):
            return _result(branch, work, *_explain(branch, request.check, work)), work.kind
        landing = Landing(landing_id, workspaces, workspace, branch, session.cwd, sessions.environment(id))
        outcome = await landing.land(request, work, commit_message(title, await sessions.summary(id)))
        ignored: list[str] = []
        if outcome.is_own_tree and checked_turns is not None:  # The check has passed with the ignored files.
            ignored = await trio.to_thread.run_sync(
                list, worth_keeping(workspace.worktree.path, work.ignored)
            )
        message, prompt = _explain(branch, request.check, outcome, ignored)
        if work.left_out and outcome.kind in ("landed", "unchanged"):
            listed = named(work.left_out)
            message += f" Left out, as only set-up, a check or an undone turn made them: {listed}."
        if outcome.squashed:
            message += " The commits had files that are not work, so they were squashed."
        if outcome.lost_base and outcome.move:
            lost = _lost(branch, outcome.lost_base)
            message += f" {lost}, so only the changes since landed, in one commit."
        # The branch may have the work already, as after a merge by hand.
        is_there = outcome.kind == "unchanged" and await _has_worked(sessions, workspace, work)
        result = _result(branch, outcome, message, prompt) | {"leftOut": work.left_out}
        return result, "landed" if is_there else outcome.kind

    return await workspaces.landings.run(id, branch, workspace.ledger.folder, perform, give_up)


async def undo_landing(sessions: Sessions, request: SessionUndoLanding) -> Landed:
    id, workspaces = request.session_id, sessions.workspaces
    session, workspace = sessions.get(id), await workspace_of(sessions, id)
    standing = await workspace.ledger.standing("--ignore-missing", *workspace.ledger.branches())
    if not (landed := standing.last):
        raise NotFound("No branch has a landing of this session's to take back.")
    branch = landed.branch

    async def perform(landing_id: str) -> tuple[Landed, str]:
        landing = Landing(landing_id, workspaces, workspace, branch, session.cwd, sessions.environment(id))
        outcome = await landing.take_back(landed)
        message = {
            "conflict": f"Later commits changed the same lines of {named(outcome.files)}. Use `git revert`.",
            "unchanged": f"{branch} has none of that landing's changes any more.",
        }.get(outcome.kind)
        return _result(branch, outcome, message or _explain(branch, None, outcome)[0]), outcome.kind

    return await workspaces.landings.run(id, branch, workspace.ledger.folder, perform, trio.Event())
