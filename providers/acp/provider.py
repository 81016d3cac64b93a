"""`kind = "acp"`: any command that speaks ACP on its standard input and output."""

from pathlib import Path

from attrs import field, frozen

from ...protocol.text import JsonObject
from ..command import read_command
from ..interface import Command, Opening, Translator
from ..table import Table
from .translator import AcpTranslator


@frozen
class AcpProvider:
    command: Command
    description: str
    cancel_leaves_tools_running: bool = False
    kind: str = "acp"
    auth_method: str = ""
    facts: JsonObject = field(factory=dict)

    @classmethod
    def from_table(cls, table: Table, folder: Path) -> "AcpProvider":
        leaves_tools_running = table.flag("cancel_leaves_tools_running")
        auth_method = table.text("auth_method", "")
        command = read_command(table, folder)
        # The program alone: its arguments may hold a key.
        return cls(command, f"ACP agent {command.argv[0]}", leaves_tools_running, auth_method=auth_method)

    def translator(self, opening: Opening) -> Translator:
        return AcpTranslator(opening, self.auth_method)
