"""Moves a session to another provider. The new agent gets a digest, as after any lost context."""

from ....protocol.errors import Busy
from ....providers.shapes import asking_mode
from .endings import retire
from .step import Step


def begin(step: Step, provider: str) -> None:
    state, profile = step.state, step.state.profile
    if provider == profile.provider:
        return
    if state.turn or state.changes:
        doing = "A turn is running" if state.turn else "An option is being set"
        raise Busy(f"{doing}. Let that end, or cancel it, then change the provider.")
    retire(step, "handed_over")
    choices = {**profile.earlier_choices, profile.provider: profile.chosen}
    step.amend_profile(
        provider=provider,
        chosen=choices.pop(provider, {}),
        earlier_choices=choices,
        options=[],
        fallbacks={},
        commands_digest=None,
        command_names=[],
        accepts=None,
        mcp_transports=[],
        agent_session_id=None,
        resumable=True,
        steerable=False,
    )
    state.memory = "none" if state.memory == "none" else "journal"
    state.failed_resumes, state.refusal, state.crashes, state.crashed_at = 0, None, 0, None
    state.fork_at = None
    state.commands_seq, state.handed_over, step.must_sync = None, True, True
    step.notice("handed_over", "info", f"The session is handed over from {profile.provider} to {provider}")


def finish(step: Step) -> None:
    """The new agent has listed its options. Its own default mode may run what `approve` would not allow."""
    profile, step.state.handed_over = step.state.profile, False
    if mode := asking_mode(profile.options):
        step.amend_profile(chosen=mode | profile.chosen)
    else:
        title = f"Turnkeeper knows no mode that makes {profile.provider} ask for approval"
        step.notice("no_asking_mode", "warning", title, "The agent's own settings decide what it asks about.")
