"""Rewrites the paths in a text that point into a checkout, so that they point into a worktree."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ...protocol.errors import Refused
from ...protocol.methods import Worktree
from ..git.command import git_dir

#: A path may follow a separator, a compiler's option or a URL's scheme, but not a part of another path.
_START = r"""(?:^|(?<=[\s:;,='"])|(?<=-[IL])|(?<=://)|(?<=:///))"""
_ABSOLUTE_PATH = re.compile(rf"""{_START}/(?!/)[^:;,'"\n\0]*""")
_BELOW = r"""(?P<below>(?:/[^\s:;,'"]*)?)(?![^\s:;,'"])"""
#: No checkout is nested more deeply than this, and so a long value costs no more than a short one.
_DEEPEST = 32


class PathMover:
    """It reads the disk, so use it in a thread."""

    def __init__(self, tree: str, worktree: Worktree, is_ignored: Callable[[str, str], bool]) -> None:
        """`tree` is the worktree or a scratch tree. `is_ignored` takes a checkout and a path in it."""
        self.tree = tree
        self._origin = worktree.origin
        self._is_ignored = cache(is_ignored)
        self._is_checkout = cache(self._is_checkout_of_the_repository)
        is_bare = not os.path.lexists(os.path.join(worktree.repository, ".git"))
        self._common_dir = Path(worktree.repository) if is_bare else git_dir(worktree.repository).resolve()

    def _is_checkout_of_the_repository(self, folder: str) -> bool:
        try:
            own = git_dir(folder).resolve()
        except Refused:
            return False
        return self._common_dir in (own, own.parent.parent)

    def checkout_around(self, path: str) -> str | None:
        """The innermost checkout of the repository that holds the path, spelt as it is in the path.

        The caller may work in a linked worktree of their own, or reach the checkout through a link.
        """
        found, folder = None, ""
        for name in path.split("/", _DEEPEST)[1:_DEEPEST]:
            if not os.path.isdir(folder := f"{folder}/{name}"):
                break
            if name not in ("", ".", "..") and self._is_checkout(folder):
                found = folder
        return found

    def move(self, text: str) -> str:
        checkouts = {self._origin, *filter(None, map(self.checkout_around, _ABSOLUTE_PATH.findall(text)))}
        choices = "|".join(map(re.escape, sorted(checkouts | {self.tree}, key=len, reverse=True)))
        return re.sub(rf"{_START}(?P<checkout>{choices}){_BELOW}", self._replacement, text)

    def _replacement(self, match: re.Match[str]) -> str:
        below = Path(os.path.normpath(f".{match['below']}"))
        return match[0] if self._stays(Path(match["checkout"]), below) else self.tree + match["below"]

    def _stays(self, checkout: Path, below: Path) -> bool:
        # If the home is a checkout, its hidden folders still hold the user's tools and logins.
        is_home = checkout == Path.home()
        if below.parts[:1] in (("..",), (".git",)) or (is_home and below.parts and below.parts[0][0] == "."):
            return True
        for step in (*reversed(below.parents), below):
            if not os.path.lexists(self.tree / step):
                # What the agent has deleted must not be found in the checkout instead.
                is_there = os.path.lexists(checkout / step)
                return is_there and (is_home or self._is_ignored(str(checkout), str(below)))
        return False
