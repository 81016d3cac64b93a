"""What a session's sandbox may reach, and what it has been kept from."""

from attrs import evolve

from ....protocol import events, hosts
from ....protocol.errors import Invalid, OverLimit
from ....protocol.methods import SessionAllow
from . import timeouts
from .endings import retire
from .state import Ready, Starting, State
from .step import Step

_MOST_REFUSED = 100
_NOTE_FOR_THE_AGENT = (
    "You work in a sandbox. You can write in your directory, except in its submodules, and in $HOME and "
    "/tmp. The user's other files are absent or read-only, and only allowed hosts can be reached, through "
    "$HTTPS_PROXY. You cannot change that. If you need more, say which: the user can allow a host with "
    "--allow-host, a port of their machine with --allow-port, and a folder with `read` or `write` under "
    "[sandbox] in Turnkeeper's config.toml."
)


def tell_agent(state: State) -> None:
    """Call this whenever the agent has a conversation that has not been told."""
    if state.profile.sandbox and _NOTE_FOR_THE_AGENT not in state.notes:
        state.notes += (_NOTE_FOR_THE_AGENT,)


def allow(step: Step, request: SessionAllow) -> None:
    if (old := step.state.profile.sandbox) is None:
        raise Invalid("The session has no sandbox, so it can reach everything already.")
    new = old.widened(request.allow_hosts, request.allow_ports)
    if len(new.ports) > hosts.MOST_PORTS:
        raise OverLimit(f"A sandbox can be given at most {hosts.MOST_PORTS} ports.")
    step.amend_profile(sandbox=new)
    step.must_sync = True
    # A port is bound inside as a process starts.
    if new.ports != old.ports and timeouts.can_be_suspended(step.state):
        retire(step, "suspended")
    elif new.ports != old.ports and isinstance(step.state.process, Starting | Ready):
        title = "The agent can reach the new port once it has been suspended"
        step.notice("sandbox", "warning", title, "Checks and `exec` can reach it now.")


def refused(step: Step, report: events.SandboxRefused) -> None:
    sandbox = step.state.profile.sandbox
    if sandbox and report.host not in sandbox.refused and len(sandbox.refused) < _MOST_REFUSED:
        step.amend_profile(sandbox=evolve(sandbox, refused=[*sandbox.refused, report.host]))
        step.record(report, step.state.heard_turn_id)
