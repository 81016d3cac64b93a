"""The `turnkeeper` command. Each subcommand imports what it needs, so that clients never load Trio."""

import sys
from pathlib import Path

import click

from ...protocol.version import VERSION
from .bridge import acp


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="turnkeeper")
def main() -> None:
    """Supervise local coding agents. New here? Run `turnkeeper demo`."""


main.add_command(acp)


@main.command("serve")
@click.option("--detach", is_flag=True, hidden=True)
def serve_command(detach: bool) -> None:
    """Run the daemon in the foreground.

    Its files are in TURNKEEPER_HOME if that is set, and otherwise in the XDG folders.
    """
    from .serve import serve

    serve(detach=detach)


@main.command("run")
@click.option("--provider", metavar="NAME", help="Start a new session with this provider, such as demo.")
@click.option("--model", metavar="NAME", help="Use this model from now on, if the agent lets it be chosen.")
@click.option("--session", metavar="ID", help="Continue this session instead.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The new session's directory. Default: the current one.",
)
@click.argument("prompt", nargs=-1, required=True)
def run_command(
    provider: str | None, model: str | None, session: str | None, cwd: Path | None, prompt: tuple[str, ...]
) -> None:
    """Send PROMPT to an agent, stream the answer, and ask for approvals.

    The answer goes to stdout, and all else to stderr. Ctrl-C stops the turn, and a second Ctrl-C
    kills the agent at once. Exit status: 0 completed, 1 failed, 2 usage, 3 no daemon, 130 cancelled.
    """
    if (provider is None) == (session is None):
        raise click.UsageError("Give either --provider NAME, for a new session, or --session ID.")
    if session is not None and cwd:
        raise click.UsageError("--cwd is for a new session; an existing one keeps its directory.")
    if not " ".join(prompt).strip():
        raise click.UsageError("The prompt is empty.")
    from .run import run

    sys.exit(run(provider, model, session, cwd, " ".join(prompt)))


@main.command("demo")
def demo_command() -> None:
    """Watch a throwaway daemon supervise a scripted agent.

    Needs no account, network or input. Exits with 1 if any step does not happen.
    """
    from .demo import demo

    demo()
