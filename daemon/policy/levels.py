"""What a session may do with no rule: what its `--approve` level allows, its job's check, and delegating."""

import os
import re
from collections.abc import Sequence
from itertools import product

from attrs import evolve

from ...protocol import events
from ...protocol.text import clip
from . import shell
from .paths import inside
from .request import PolicyRequest

READS, EDITS = ("read", "search"), ("edit", "delete", "move")
#: A write to these files and folders can run a command later, or loosen an agent's own permissions.
_PROTECTED = {
    *(".git", ".gitconfig", ".githooks", ".husky", ".huskyrc", ".pre-commit-config.yaml", ".lefthook"),
    *(
        f"{dot}lefthook{local}.{suffix}"
        for dot, local, suffix in product(("", "."), ("", "-local"), ("yml", "yaml", "toml", "json"))
    ),
    *(".github/hooks", ".github/workflows", ".gitlab-ci.yml", ".circleci"),
    *(".envrc", ".mise", ".mise.toml", "mise.toml", ".mise.local.toml", "mise.local.toml"),
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".ssh", ".config"),
    *(".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".profile"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".aider.conf.yml", ".cursorrules"),
    *(".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json"),
    *(".vimrc", ".exrc", ".nvim.lua", ".dir-locals.el"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".qwen", ".vibe", ".pi", ".mcp.json"),
    *(".opencode", "opencode.json", "opencode.jsonc", ".cursor", ".windsurf", ".continue", ".copilot"),
    *(".factory", ".augment", ".goose", ".kimi", ".cline", ".clinerules", ".kilocode", ".kiro", ".roo"),
}

_SHORTENS_OUTPUT = re.compile(r"(head|tail)( -n)?( -?\d+)?")

_OWN_TOOL_PREFIX = "mcp__turnkeeper__"
#: `land` is left out, since it changes the user's branch. What a child does is judged in the child.
_GRANTED_TOOLS = ("spawn", "wait", "send", "status", "cancel", "diff", "providers")


def objection(level: str, request: PolicyRequest, own_files: Sequence[str]) -> str | None:
    """Why the level does not allow the request, or None if it does. `own_files` are Turnkeeper's."""
    if level == "all":
        return None
    if request.runs or request.kind not in {"reads": READS, "edits": READS + EDITS}.get(level, ()):
        return f"No rule allows it, and the session's level is `{level}`."
    if request.reserved:
        return f"The agent reserves this for a person: {request.reserved}"
    if request.kind in READS:
        return None
    if not request.real_paths:
        return "The agent does not say which files it would change."
    if outside := sorted(path for path in request.real_paths if not inside(path, request.cwd)):
        return f"{clip(outside[0])} is outside the session's directory."
    places = [os.path.realpath(os.path.join(request.cwd, name)) for name in _PROTECTED]
    # Worktrees are kept in the state folder, so the folder that holds the session is no reason to ask.
    places += [place for place in map(os.path.realpath, own_files) if not inside(request.cwd, place)]
    for path in sorted(request.all_paths):
        names = f"{path.removeprefix(request.cwd).lower()}/"
        if any(f"/{name}/" in names for name in _PROTECTED) or any(
            inside(path, place) or inside(place, path) for place in places
        ):
            return f"{clip(path)} can run commands later, or change what agents may do."
    return None


def runs_only_check(request: PolicyRequest, check: str) -> bool:
    """The daemon runs a job's check after every turn, so the agent may run it unasked.

    Agents like to put a `cd` to their own directory before a command, and `| tail` after it.
    """
    if request.kind != "execute" or request.line.doubt:
        return False
    placed, wanted, here = request.commands, shell.parse(check), {request.cwd}
    if len(placed) > 1 and placed[0].targets == here and _only_words(placed[0].command):
        placed = placed[1:]
    if wanted.doubt or placed[0].folders != here:
        return False
    first, *rest = (one.command for one in placed)
    if len(placed) < len(request.commands) and first.operators[:1] == ["&&"]:
        first = evolve(first, operators=first.operators[1:])
    commands, count = [first, *rest], len(wanted.commands)
    return commands[:count] == wanted.commands and all(map(_shortens_output, commands[count:]))


def _only_words(command: shell.Command) -> bool:
    return not (command.assignments or command.reads or command.writes or command.inputs)


def _shortens_output(command: shell.Command) -> bool:
    text = " ".join(word.text for word in command.words)
    return command.operators == ["|"] and _only_words(command) and bool(_SHORTENS_OUTPUT.fullmatch(text))


def _tool_and_arguments(call: events.Call) -> tuple[object, object]:
    match call.meta, call.raw_input:
        case {"is_mcp_tool_call": True}, {"server": "turnkeeper", "tool": tool} as request:  # codex-acp
            return tool, request.get("arguments")
        case {"gemini-cli": {"mcp": {"server_name": "turnkeeper", "tool_name": tool}}}, arguments:
            return tool, arguments
        case {"tool_name": str(name)}, arguments if name.startswith("mcp_turnkeeper."):  # Vibe
            return name.partition(".")[2], arguments
    name = str(call.name or (call.meta or {}).get("toolName"))  # Qwen Code gives it in `_meta`.
    return name.startswith(_OWN_TOOL_PREFIX) and name.removeprefix(_OWN_TOOL_PREFIX), call.raw_input


def as_judged(call: events.Call) -> tuple[events.Call, bool]:
    """The call that the rules are to judge, and whether `--delegate` allows it with no approval."""
    match _tool_and_arguments(call):
        case "spawn", {"until": check} if check:
            # The daemon would run this line, outside any sandbox of the agent's.
            return events.Call(kind="execute", raw_input={"command": check}), False
        # A `spawn` whose arguments are not shown, as by Gemini CLI, may have a check.
        case tool, arguments if tool in _GRANTED_TOOLS and (tool != "spawn" or isinstance(arguments, dict)):
            return events.Call(title=call.title, kind="think"), True  # It runs nothing, and opens no file.
    return call, False
