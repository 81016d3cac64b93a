"""Decides an approval without a person, where the user's rules or the session's level say how.

Deny beats ask, and ask beats allow. If a request lacks the detail to tell whether a deny rule applies,
a person is asked. A command line is allowed only if each of its commands and redirections is.
"""

import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import frozen

from ...protocol.text import clip
from . import levels
from .paths import inside
from .request import Placed, PolicyRequest
from .rules import Rule

_NOT_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")


@frozen
class Verdict:
    action: Literal["allow", "deny", "ask"]
    #: A sentence, for the person who is asked or the agent that is denied.
    why: str
    #: As in `approval.resolved`. None for "ask".
    by: str | None = None


def _by_rule(rule: Rule) -> Verdict:
    verb = "allows" if rule.action == "allow" else "denies"
    return Verdict(rule.action, f"Turnkeeper's rule `{rule.name}` {verb} it.", f"rule:{rule.name}")


def redirections(request: PolicyRequest) -> Iterator[PolicyRequest]:
    """The reads and edits that a command's redirections amount to."""
    opened = {
        # A file that is in no folder is unknown.
        (kind, word.text, frozenset[str]() if word.unknown else placed.folders): None
        for placed in request.commands
        for kind, words in (("read", placed.command.reads), ("edit", placed.command.writes))
        for word in words
        if word.text not in _NOT_FILES
    }
    return (request.about_file(*one) for one in opened)


def _obscurity(placed: Placed) -> str | None:
    """Why no rule for the command's words could tell what the command does."""
    command = placed.command
    if command.assignments:
        return f"it sets `{clip(command.assignments[0].text.partition('=')[0])}`"
    for word in command.reads + command.writes:
        if word.expands or (word.text.startswith("/dev/") and word.text not in _NOT_FILES):
            return f"it is unclear what its redirection to `{clip(word.text, 60)}` opens"
    # With -v, these shell builtins set or evaluate a variable, whose subscript can run a command.
    if command.words and (program := command.words[0].text) in ("printf", "test"):
        options = command.words[1 : 2 if program == "printf" else None]
        if any(word.text.startswith("-v") for word in command.words) or any(w.expands for w in options):
            return "it may use a variable"
    return None


@frozen
class Judge:
    rules: Sequence[Rule]
    level: str
    #: Turnkeeper's own config and state, which no level but `all` lets an agent change.
    own_files: Sequence[str] = ()
    #: The check of the session's open job.
    check: str | None = None

    def decide(self, request: PolicyRequest) -> Verdict:
        restricted = self._restriction(request)
        if restricted and restricted.action == "deny":
            return restricted
        if self.level == "none":
            return Verdict("deny", "Turnkeeper denies all requests in this session.", "approve:none")
        return restricted or self._permission(request)

    def screen(self, request: PolicyRequest) -> Verdict | None:
        """For a read that needs no approval: the verdict of a deny or ask rule that names its path."""
        holding = [r for r in self.rules if r.action != "allow" and r.paths and r.touches(request)]
        return Judge(holding, self.level).decide(request) if holding else None

    def hidden_paths(self, request: PolicyRequest) -> list[str]:
        """Regular expressions for the files that a search must skip, since a rule guards them."""
        return [
            regex
            for rule in self.rules
            if rule.action != "allow" and rule.paths and not rule.commands and rule.is_in_force(request)
            if not rule.kinds or set(rule.kinds) & set(levels.READS)
            # If a person is asked because of this rule, that answer covers its files.
            if rule.action == "deny" or not rule.touches(request)
            for pattern in rule.guarded_paths(request)
            for regex in pattern.regexes(request.cwd)
        ]

    def _restriction(self, request: PolicyRequest) -> Verdict | None:
        restricting, asking = [rule for rule in self.rules if rule.action != "allow"], None
        # A rule with no kind has been tried on the redirections' paths, as words of the command.
        on_files = [rule for rule in restricting if rule.kinds]
        files = redirections(request) if on_files else ()
        parts = [(request, restricting), *((file, on_files) for file in files)]
        for part, rules in parts:
            for rule in rules:
                if (touched := rule.touches(part)) and rule.action == "deny":
                    return _by_rule(rule)
                if touched and not asking:
                    asking = Verdict("ask", f"The rule `{rule.name}` asks about it.")
                elif touched is None and not asking:
                    cause = request.doubt or request.line.dynamic
                    doubt = f", since {cause}" if cause else ""
                    asking = Verdict("ask", f"The {rule.action} rule `{rule.name}` may apply{doubt}.")
        return asking

    def _permission(self, request: PolicyRequest) -> Verdict:
        if request.granted:
            return Verdict("allow", "The session may delegate.", "delegate")
        if self.check and self.level != "all" and levels.runs_only_check(request, self.check):
            return Verdict("allow", "It is the job's check.", "check")
        allowing = [rule for rule in self.rules if rule.action == "allow"]
        if rule := next((rule for rule in allowing if rule.covers(request)), None):
            return _by_rule(rule)
        by_commands = request.kind == "execute" and any(rule.commands for rule in allowing)
        if (verdict := self._line_permission(request) if by_commands else None) and verdict.by:
            return verdict
        if objection := levels.objection(self.level, request, self.own_files):
            return verdict or Verdict("ask", objection)
        return Verdict("allow", f"The session's level is `{self.level}`.", f"approve:{self.level}")

    def _line_permission(self, request: PolicyRequest) -> Verdict:
        doubts = request.doubt, request.line.dynamic, *map(_obscurity, request.commands)
        if doubt := next(filter(None, doubts), None):
            return Verdict("ask", f"No rule can allow the command, since {doubt}.")
        first = None
        for placed, rule in self.rules_for_commands(request):
            if rule is None:
                shown = clip(shlex.join(word.text for word in placed.command.words))
                leaves = ", which leaves the session's directory" if placed.targets else ""
                return Verdict("ask", f"No rule allows `{shown}`{leaves}.")
            first = first or rule
        for file in self.unallowed_files(request):
            verb, path = "reads" if file.kind == "read" else "writes", min(file.real_paths, default="a file")
            return Verdict("ask", f"The command {verb} {clip(path)}. {self._permission(file).why}")
        return _by_rule(first) if first else Verdict("ask", "No rule allows it.")

    def rules_for_commands(self, request: PolicyRequest) -> Iterator[tuple[Placed, Rule | None]]:
        """Each command with the rule that allows it, if any. A `cd` within the directory needs none."""
        candidates = [
            rule
            for rule in self.rules
            if rule.action == "allow" and any(pattern.may_cover(request) for pattern in rule.commands)
        ]
        for placed in request.commands:
            stays = placed.targets and all(inside(target, request.cwd) for target in placed.targets)
            if placed.command.words and not stays:
                yield (
                    placed,
                    next((rule for rule in candidates if rule.covers_command(request, placed)), None),
                )

    def unallowed_files(self, request: PolicyRequest) -> Iterator[PolicyRequest]:
        """The redirections that neither a rule nor the level allows. A read in the directory needs none."""
        for file in redirections(request):
            near = file.real_paths and all(inside(path, file.cwd) for path in file.real_paths)
            if not (file.kind == "read" and near) and self._permission(file).action != "allow":
                yield file
