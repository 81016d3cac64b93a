"""Changes a file's text, and keeps what `read` does not show: its byte-order mark and line endings."""

import re
from collections import Counter

from attrs import frozen

_MARK = "\ufeff"


@frozen
class Lines:
    """A file's text, split into what the model sees and what it does not."""

    mark: str
    #: With LF for every line ending.
    text: str
    #: The real ending for each LF in `text`.
    endings: list[str]

    @classmethod
    def of(cls, exact: str) -> "Lines":
        body = exact.removeprefix(_MARK)
        mark = exact[: len(exact) - len(body)]
        if "\n" not in body:
            return cls(mark, body.replace("\r", "\n"), ["\r"] * body.count("\r"))
        return cls(mark, body.replace("\r\n", "\n"), re.findall(r"\r?\n", body))

    def as_shown(self, words: str) -> str:
        """The model's words in the form of `text`, in case it has copied a CRLF or the mark."""
        return words.removeprefix(self.mark).replace("\r\n", "\n")

    def rewritten(self, content: str) -> str:
        """The file's exact text, with `content` in place of all of it."""
        if not self.endings:
            return self.mark + content.removeprefix(self.mark)
        content = self.as_shown(content)
        return self._exact(content, _carry_over(self.text, self.endings, content))

    def replaced(self, target: str, replacement: str) -> str:
        """The file's exact text, with each `target` replaced. Both have been through `as_shown`."""
        kept = self.text.split(target)
        text = replacement.join(kept)
        if len(set(self.endings)) < 2:
            return self._exact(text, (self.endings[:1] or ["\n"]) * text.count("\n"))
        endings, line, spanned = [], 0, target.count("\n")
        padded = self.endings + self.endings[-1:]  # The file's last line may have no ending.
        for piece in kept[:-1]:
            endings += self.endings[line : (line := line + piece.count("\n"))]
            if "\n" in replacement:
                # Count the line in which the target stops too, though its ending lies outside the target.
                own = padded[line : line + spanned + 1]
                endings += _carry_over(f"{target}\n", own, f"{replacement}\n")[:-1]
            line += spanned
        return self._exact(text, endings + self.endings[line:])

    def _exact(self, text: str, endings: list[str]) -> str:
        return self.mark + "".join(map("".join, zip(text.split("\n"), [*endings, ""], strict=True)))


def _origins(old: list[str], new: list[str]) -> list[int | None]:
    """For each new line, the index of the old line that it repeats, if any.

    This is Heckel's diff: lines that occur once in both are paired, and then their equal neighbours.
    It takes linear time, where `difflib` can take quadratic.
    """
    in_old, in_new = Counter(old), Counter(new)
    unique = {line: index for index, line in enumerate(old) if in_old[line] == 1 == in_new[line]}
    origins = [unique.get(line) for line in new]
    free = set(range(len(old))) - set(origins)
    for step, edge in ((1, -1), (-1, len(old))):
        neighbour: int | None = edge
        for index in range(len(new))[::step]:
            guess = None if neighbour is None else neighbour + step
            if origins[index] is None and guess is not None and guess in free and old[guess] == new[index]:
                origins[index] = guess
                free.remove(guess)
            neighbour = origins[index]
    return origins


def _carry_over(old: str, endings: list[str], new: str) -> list[str]:
    """The endings for the lines of `new`, given those of `old`.

    A line that stays keeps its ending. Any other takes that of the line it replaces, or of the one before.
    """
    if len(set(endings)) == 1:
        return endings[:1] * new.count("\n")
    origins = _origins(old.split("\n")[:-1], new.split("\n")[:-1])
    replaced = set(range(len(endings))) - set(origins)
    carried, at = [], -1
    for origin in origins:
        if origin is not None:
            at = origin
        elif at + 1 in replaced:
            at += 1
        carried.append(endings[max(0, at)])
    return carried
