"""The bundled `demo` provider: a real ACP subprocess whose answers are scripted."""

from ..acp.provider import AcpProvider
from ..config.command import python_module_in_session
from ..config.environment import Environment
from ..interface import Command, Provider


def demo_provider(environment: Environment) -> Provider:
    argv = python_module_in_session(f"{__name__}.agent")
    description = (
        "Scripted, with no model. Begin with show, ask, question, hang, crash, recall, count or cheat."
    )
    facts = {"preset": True, "tested": True, "login": None}
    return AcpProvider(Command(argv, environment.variables()), description, facts=facts)
