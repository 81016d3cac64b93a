"""What a session's sandbox may reach, and what it has been kept from."""

from attrs import evolve

from ....protocol import events, hosts
from ....protocol.errors import Invalid, OverLimit
from ....protocol.methods import SessionAllow
from . import timeouts
from .endings import retire
from .state import Ready, Starting
from .step import Step

_MOST_REFUSED = 100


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
