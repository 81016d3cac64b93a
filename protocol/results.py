"""What each method of `/rpc` returns, and what each notification holds, as JSON values."""

from typing import NotRequired, TypedDict

from . import methods as m
from .events import DetachedProcess, Event
from .text import JsonObject


class Nothing(TypedDict):
    pass


class Holder(TypedDict):
    pid: int
    version: str
    agents: int
    #: Whether new agents go to this holder. One from before an upgrade ends with its last agent.
    current: bool


class Daemon(TypedDict):
    pid: int
    url: str
    draining: bool
    #: `config.toml` has been edited since it was read.
    configChanged: bool
    versions: JsonObject
    #: Tells this copy of Turnkeeper from another of the same version. Only compare it.
    installation: str
    #: The processes that hold the agents.
    holders: list[Holder]
    limits: JsonObject
    counters: JsonObject


class Token(TypedDict):
    token: str


class Reloaded(TypedDict):
    #: Some of the changes take effect only after a restart.
    restartNeeded: bool


class Backup(TypedDict):
    path: str
    bytes: int


class Provider(TypedDict):
    name: str
    kind: str
    description: str
    available: bool
    #: Why the provider is not available.
    reason: str | None
    preset: NotRequired[bool]
    tested: NotRequired[bool]
    #: Whether the provider seems to have a login or a key. Null if unknown.
    login: NotRequired[bool | None]
    signIn: NotRequired[str | None]
    install: NotRequired[str | None]
    resume: NotRequired[list[str] | None]


class Providers(TypedDict):
    providers: list[Provider]
    default: str | None


class Conversation(TypedDict):
    agentSessionId: str
    title: str | None
    #: In Unix seconds.
    updated: float | None
    #: The session that has this conversation already.
    sessionId: str | None


class Conversations(TypedDict):
    conversations: list[Conversation]


class Sessions(TypedDict):
    sessions: list[m.Session]
    #: Null on the last page.
    cursor: str | None


class Counts(TypedDict):
    #: A number for each state that some session is in.
    states: JsonObject


class Hit(TypedDict):
    sessionId: str
    #: The event in which the matching text begins, or 0 for a title.
    seq: int
    time: float
    #: `title`, `prompt`, `answer` or `tool`.
    kind: str
    #: The session's title and directory.
    title: str | None
    cwd: str
    #: One line of plain text.
    snippet: str
    #: The snippet, split so that the second part, the fourth and so on are the words that match.
    parts: list[str]


class Hits(TypedDict):
    hits: list[Hit]
    more: bool
    #: False if the index is still behind the journal, so that hits may be missing.
    complete: bool


class UnlandedWork(TypedDict):
    sessionId: str
    #: In words, such as "commits that no other branch has". Null if there is none.
    work: str | None


class Unlanded(TypedDict):
    #: A session that has no worktree, or that no longer exists, is left out.
    worktrees: list[UnlandedWork]


class Processes(TypedDict):
    processes: list[DetachedProcess]


class Subscribed(TypedDict):
    lastSeq: int


class History(TypedDict):
    events: list[Event]
    more: bool


class Excerpt(TypedDict):
    text: str
    #: The `offset` of the next part, or null after the last part.
    next: int | None


class Stderr(TypedDict):
    text: str


class Environment(TypedDict):
    #: Whose variables the session began with: the `caller`'s or the `daemon`'s.
    source: str
    withheld: list[str]


class EnvironmentSet(TypedDict):
    #: False if the agent could not be suspended. It then keeps the old environment until its next start.
    applied: bool


class Verdict(TypedDict):
    #: `allow`, `deny` or `ask`.
    verdict: str
    why: str
    #: As in `approval.resolved`. Null with `ask`.
    by: str | None


class SavedRules(TypedDict):
    #: Each rule's keys, as in `config.toml`. Empty if the rules allow the call already.
    rules: list[JsonObject]
    path: str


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


class Checkpoint(TypedDict):
    #: `before-N` or `after-N` for turn N, or `saved-N` for what an undo or a redo replaced.
    name: str
    description: str
    time: float
    turnId: str | None
    #: The git commit whose tree has the files, and the commit that was checked out.
    commit: str
    head: str | None


class Checkpoints(TypedDict):
    checkpoints: list[Checkpoint]
    #: The names of the checkpoints that an undo and a redo would restore. Null if there is nothing to do.
    nextUndo: str | None
    nextRedo: str | None


class Restored(TypedDict):
    checkpoint: Checkpoint
    #: The name of the checkpoint that holds what was replaced.
    saved: str
    files: list[str]
    #: The paths that were left as they are.
    unrestored: list[Unrecorded]


class Landed(TypedDict):
    #: `landed` or `unchanged`. Or, with nothing changed: `conflict`, `unfinished` (a merge or rebase in the
    #: worktree), `blocked` (by unsaved changes in the branch's checkout), `takes_back` (work that landed
    #: earlier), `commit_failed` or `check_failed`.
    outcome: str
    message: str
    branch: str
    commit: str | None
    #: The files that conflict or are in the way, or else those that the work changes.
    files: list[str]
    #: The end of what the check, or the failed commit, printed.
    output: str
    #: A prompt that asks the agent to put the failure right.
    prompt: str | None


class Deleted(TypedDict):
    #: The path of the session's worktree, if the worktree was not removed.
    worktreeKept: NotRequired[str]


class StartedTurn(TypedDict):
    turnId: str
    #: Only with `ifBusy: "steer"`: true if the running turn took the prompt, false if it has a new turn.
    steered: NotRequired[bool]


class PrunedSession(TypedDict):
    sessionId: str
    title: str | None
    lastActive: float
    #: About how much its events, their index, its folder and its worktree take.
    bytes: int


class SparedSession(TypedDict):
    sessionId: str
    title: str | None
    why: str


class Pruned(TypedDict):
    #: The first 1,000, newest first, as in `spared`.
    pruned: list[PrunedSession]
    prunedCount: int
    bytes: int
    #: The sessions that are old enough, and were kept.
    spared: list[SparedSession]
    sparedCount: int


class Leftover(TypedDict):
    #: `worktree`, or `folder` for a session's private folder.
    kind: str
    path: str
    bytes: int


class Disk(TypedDict):
    sessions: int
    #: In bytes, as are `index`, `worktrees` and `folders`.
    journal: int
    index: int
    worktrees: int
    folders: int
    leftovers: list[Leftover]


class Cancelled(TypedDict):
    turnIds: list[str]
    #: The job that ended too, if one did.
    jobId: NotRequired[str]


class StartedJob(TypedDict):
    jobId: str


class Prompt(TypedDict):
    prompt: list[JsonObject]
    #: As in `turn.queued`.
    key: NotRequired[str]


class Answered(TypedDict):
    #: The same answer had been given already.
    duplicate: bool


class Link(TypedDict):
    url: str
    code: str


class Browser(TypedDict):
    browserId: str
    userAgent: str
    created: float


class Browsers(TypedDict):
    browsers: list[Browser]


class Revoked(TypedDict):
    browserIds: list[str]


class Rendered(TypedDict):
    html: str


class Events(TypedDict):
    sessionId: str
    events: list[Event]


class Gone(TypedDict):
    sessionId: str
    deleted: bool


RESULTS: dict[type[m.Method], object] = {
    m.DaemonInfo: Daemon,
    m.DaemonRotateToken: Token,
    m.DaemonReload: Reloaded,
    m.DaemonStop: Nothing,
    m.DaemonRestart: Nothing,
    m.DaemonBackup: Backup,
    m.DaemonDisk: Disk,
    m.ProviderList: Providers,
    m.ProviderConversations: Conversations,
    m.SessionCreate: m.Session,
    m.SessionFork: m.Session,
    m.SessionGet: m.Session,
    m.SessionList: Sessions,
    m.SessionCount: Counts,
    m.SessionSearch: Hits,
    m.SessionRename: m.Session,
    m.SessionUnlanded: Unlanded,
    m.SessionProcesses: Processes,
    m.SessionWatch: Nothing,
    m.SessionSubscribe: Subscribed,
    m.SessionUnsubscribe: Nothing,
    m.SessionHistory: History,
    m.SessionEvent: Excerpt,
    m.SessionStderr: Stderr,
    m.SessionDiff: Diff,
    m.SessionChanges: FileChanges,
    m.RuleTest: Verdict,
    m.RuleSave: SavedRules,
    m.SessionCheckpoints: Checkpoints,
    m.SessionUndo: Restored,
    m.SessionRedo: Restored,
    m.SessionLand: Landed,
    m.SessionConfigure: m.Session,
    m.SessionEnvironment: Environment,
    m.SessionSetEnvironment: EnvironmentSet,
    m.SessionHandOver: m.Session,
    m.SessionSuspend: m.Session,
    m.SessionArchive: m.Session,
    m.SessionDelete: Deleted,
    m.SessionPrune: Pruned,
    m.TurnStart: StartedTurn,
    m.TurnCancel: Cancelled,
    m.TurnPrompt: Prompt,
    m.TurnWait: Event,
    m.JobStart: StartedJob,
    m.JobWait: Event,
    m.JobCancel: Event,
    m.ApprovalAnswer: Answered,
    m.QuestionAnswer: Answered,
    m.RequestCancel: Nothing,
    m.ConsoleLink: Link,
    m.ConsoleList: Browsers,
    m.ConsoleRevoke: Revoked,
    m.ConsoleRender: Rendered,
}
NOTIFICATIONS: dict[str, object] = {"session.events": Events, "session.changed": m.Session | Gone}
