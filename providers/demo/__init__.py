"""The bundled `demo` provider: a real ACP subprocess whose answers are scripted."""

from ..acp.provider import AcpProvider
from ..config.command import inherited_environment, python_module
from ..interface import Command, Provider


def demo_provider() -> Provider:
    argv = python_module(f"{__name__}.agent")
    description = "Scripted, with no model. Start a prompt with show, ask, question, hang, crash or recall."
    facts = {"preset": True, "tested": True, "login": None}
    return AcpProvider(Command(argv, inherited_environment()), description, facts=facts)
