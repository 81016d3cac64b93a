"""What a session's `--approve` level allows by itself."""

import os
from collections.abc import Sequence
from itertools import product

from ...protocol.text import clip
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
