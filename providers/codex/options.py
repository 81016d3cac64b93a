"""A Codex thread's settings, as config options. The first values come from the user's Codex config."""

from collections.abc import Sequence
from typing import Any

from ...protocol import events
from ...protocol.acp import TO_WRITE, objects
from ...protocol.text import JsonObject
from ..interface import SetOption
from ..shapes import select
from ..translation.common import field

_APPROVALS = {
    "untrusted": "Asks before every edit, and every command that is not known to be safe",
    "on-request": "Works within the sandbox without asking, and asks to leave it",
    "never": "Never asks. What the sandbox forbids fails",
}
_SANDBOXES = {
    "read-only": ("readOnly", "Commands can only read"),
    "workspace-write": ("workspaceWrite", "Commands can write in the session's directory"),
    "danger-full-access": ("dangerFullAccess", "No sandbox"),
}
_REVIEWERS = {"user": "Approvals come to you", "auto_review": "A model approves calls in your place"}
_COLLABORATION = {"default": "Does the work", "plan": "Plans, and asks you questions"}


class Options:
    def __init__(self, git_folders: Sequence[str] = ()) -> None:
        self._git_folders = git_folders
        self._models: dict[str, JsonObject] = {}
        self._values: dict[str, str | None] = {"collaboration": "default"}
        #: Each sandbox's last reported policy, so that switching back keeps the user's roots and network.
        self._policies: dict[str, JsonObject] = {}
        #: The writable roots that `policy_for_git` has added to the user's own.
        self._granted: list[str] = []

    def report(self) -> events.Config:
        value = self._values.get
        models = {name: field(model, "description", str) for name, model in self._models.items()}
        model = self._models.get(value("model") or "", {})
        efforts = {
            str(level.get("reasoningEffort")): field(level, "description", str)
            for level in objects(model.get("supportedReasoningEfforts"))
        } or dict.fromkeys(["low", "medium", "high"])
        effort = value("effort") or field(model, "defaultReasoningEffort", str)
        mode = select("mode", "Approvals", value("mode"), _APPROVALS)
        sandbox = select("sandbox", "Sandbox", value("sandbox"), {n: s[1] for n, s in _SANDBOXES.items()})
        if value("sandbox") == "read-only":
            mode["_meta"], sandbox["_meta"] = {TO_WRITE: "untrusted"}, {TO_WRITE: "workspace-write"}
        return events.Config(
            [
                mode,
                sandbox,
                select("reviewer", "Reviewer", value("reviewer"), _REVIEWERS),
                select("model", "Model", value("model"), models, any_value=True),
                select("effort", "Effort", effort, efforts, category="thought_level"),
                select("collaboration", "Collaboration", value("collaboration"), _COLLABORATION),
            ]
        )

    def offer(self, models: Any) -> None:
        self._models = {name: model for model in objects(models) if (name := field(model, "model", str))}

    def observe(self, settings: Any) -> None:
        """Read the settings from a thread's opening reply or from an update. Their keys differ a little."""
        policy = field(settings, "sandbox", dict) or field(settings, "sandboxPolicy", dict) or {}
        kind = field(policy, "type", str)
        if sandbox := next((name for name, known in _SANDBOXES.items() if known[0] == kind), kind):
            self._policies[sandbox] = policy
        found = {
            "mode": field(settings, "approvalPolicy", str)
            or next(iter(field(settings, "approvalPolicy", dict) or ()), None),
            "sandbox": sandbox,
            "reviewer": field(settings, "approvalsReviewer", str),
            "model": field(settings, "model", str),
            "effort": field(settings, "reasoningEffort", str) or field(settings, "effort", str),
            "collaboration": field(field(settings, "collaborationMode", dict), "mode", str),
        }
        self._values |= {name: value for name, value in found.items() if value}

    def request(self, order: SetOption) -> JsonObject:
        """The parameters of `thread/settings/update`."""
        match order.id, order.value:
            case "mode", value:
                # A policy with settings of its own, such as "granular", is offered only while it is in force.
                return {"approvalPolicy": value} if value in _APPROVALS else {}
            case "sandbox", value:
                return {"sandboxPolicy": self._policies.get(value) or {"type": _SANDBOXES[value][0]}}
            case "reviewer", value:
                return {"approvalsReviewer": value}
            case "collaboration", value:
                settings = {
                    "model": self._values.get("model"),
                    "reasoning_effort": self._values.get("effort"),
                }
                return {"collaborationMode": {"mode": value, "settings": settings}}
        return {order.id: order.value}

    def policy_for_git(self) -> JsonObject | None:
        """The sandbox policy to set, if the one in force has the wrong access to git's folders.

        In `untrusted` mode, Codex runs an approved command again, unasked and unsandboxed, if its sandbox
        stopped any of it. So there a read-only git folder protects nothing, and `edit; commit` runs twice.
        """
        if self._values.get("sandbox") != "workspace-write":
            return None
        policy = self._policies.get("workspace-write") or {"type": "workspaceWrite"}
        roots = field(policy, "writableRoots", list) or []
        own = [root for root in roots if root not in self._granted]
        asks = self._values.get("mode") == "untrusted"
        self._granted = [folder for folder in self._git_folders if asks and folder not in own]
        wanted = own + self._granted
        return None if wanted == roots else {**policy, "writableRoots": wanted}

    def accept(self, order: SetOption) -> None:
        self._values[order.id] = order.value
