"""The system prompt, with the project's AGENTS.md files."""

from contextlib import suppress
from pathlib import Path

from .tools.text import decode

_MOST_BYTES = 64 * 1024

_ROLE = """\
You are a coding agent, working in {cwd} on the user's machine. Use the tools to look before you change \
anything, make the change that was asked for, and check it. Reading inside that directory is free; for \
anything else the user is asked, and may decline. Keep your answers short, and say what you did not verify."""


def _is_repository(folder: Path) -> bool:
    # An empty `.git` does not count: Codex's sandbox can leave one in /tmp, where anybody may write.
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()


def system_prompt(cwd: Path, context_window: int) -> str:
    """Takes AGENTS.md from each folder between the repository's root and `cwd`, the nearest last."""
    folders = [cwd, *cwd.parents]
    depth = next((index for index, folder in enumerate(folders) if _is_repository(folder)), 0)
    room = min(_MOST_BYTES, context_window // 2)  # About a sixth of the window, for each file.
    sections = [_ROLE.format(cwd=cwd)]
    for folder in reversed(folders[: depth + 1]):
        with suppress(OSError, RuntimeError):
            for path in sorted(path for path in folder.iterdir() if path.name.lower() == "agents.md")[:1]:
                # Skip a link out of the project, which would send the model a file that nobody approved.
                if path.is_file() and path.resolve().is_relative_to(folders[depth]):
                    with path.open("rb") as file:
                        text = decode(file.read(room)).strip()
                        rest = "\n[The rest of the file is left out.]" if file.read(1) else ""
                    sections.append(f"The project's instructions, from {path}:\n\n{text}{rest}")
    return "\n\n".join(sections)
