"""Stops the model from destroying a key that it cannot see.

The model sees the placeholder in place of a key, and takes it for the file's real text.
"""

from attrs import frozen

from ....protocol.text import JsonObject, dumps
from ...redaction import PLACEHOLDER, Redactor
from ..log import Log
from .tool import ToolError

_ADVICE = (
    f"`{PLACEHOLDER}` stands for a secret that you are not shown, and writing it would destroy that secret. "
    "Use edit on the text around the secret, or a command such as `cp` or `sed` that does not quote it."
)


@frozen
class PlaceholderGuard:
    _redact: Redactor
    _log: Log

    def _keys(self, text: str) -> int:
        return self._redact(text).count(PLACEHOLDER) - text.count(PLACEHOLDER)

    def check_change(self, old: str, new: str) -> None:
        """Refuse a change to a file that could put the placeholder in a key's place."""
        if not (count := new.lower().count(PLACEHOLDER)):
            return
        keys, added = self._keys(old), count > old.lower().count(PLACEHOLDER)
        # A copy, or a file that was emptied first, holds no key by now. The log shows that one was hidden.
        if self._keys(new) < keys or (added and (keys or self._log.redacted)):
            raise ToolError(_ADVICE)

    def check_edit(self, old: str, new: str, target: str) -> None:
        """Refuse an edit whose target happens to match part of a key."""
        if not self._keys(target) and self._keys(new) < self._keys(old):
            raise ToolError("`old_string` also matches part of a secret in the file. Quote more text.")

    def check_arguments(self, arguments: JsonObject) -> None:
        """Once a key has been hidden, refuse the placeholder in a call whose effects are unknown."""
        # In a shell or a regular expression, the brackets may be escaped.
        if self._log.redacted and PLACEHOLDER in dumps(arguments).lower().replace("\\", ""):
            raise ToolError(_ADVICE)
