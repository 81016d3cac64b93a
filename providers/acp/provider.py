"""The provider for the ACP agents bundled with Turnkeeper, which need no preset or search of PATH."""

from attrs import field, frozen

from ...protocol.text import JsonObject
from ..interface import Command, Opening, Translator
from .translator import AcpTranslator


@frozen
class AcpProvider:
    command: Command
    description: str
    cancel_leaves_tools_running: bool = False
    kind: str = "acp"
    facts: JsonObject = field(factory=dict)

    def translator(self, opening: Opening) -> Translator:
        return AcpTranslator(opening)
