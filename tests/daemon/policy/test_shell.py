"""Whatever the rules allow runs only allowed commands in a real bash, and writes only in the directory."""

import os
import random
import shutil
import subprocess

import pytest

from turnkeeper.daemon.policy.judge import Judge
from turnkeeper.daemon.policy.patterns import CommandPattern
from turnkeeper.daemon.policy.request import PolicyRequest
from turnkeeper.daemon.policy.rules import Rule
from turnkeeper.protocol.events import Call

JUDGE = Judge([Rule("1", "allow", commands=[CommandPattern("good ok *")])], "edits")
COMMANDS = ["good ok"] * 6 + ["cd sub", "cd ..", "cd out", "cd gone", "(good ok)", "{ cd sub; }", "! cd sub"]
OPERATORS = [" && ", "; ", " | ", " || ", "\n", " & ", " &&\n", ";"]
ARGUMENTS = [
    *(" > f", " > ../f", " 2>&1", " >> out/f", " >& f", " <<< a", " 'a b'", ' "a b"', ' "a$"', " #", " \\\n"),
    *(
        " <<E\nevil\nE\n",
        " <<'E'\n$(evil)\nE\n",
        " <<E\n`evil`\nE\n",
        " <<-E\n\tE\n",
        " <<E",
        " - <<'E'",
        " &> f",
        "\nE\n",
        "\n E\n",
    ),
]
NOISE = [*" \t\n;&|<>'\"\\$`(){}[]#!=~*-1é\xa0", "$(", "\\\n", "\\ ", "evil", " evil", "\nevil", "''", "E"]


def some_line(choose):
    line = ""
    for _ in range(choose.randint(1, 4)):
        line += choose.choice(COMMANDS) + "".join(choose.choices(ARGUMENTS, k=choose.choice([0, 0, 1, 1, 2])))
        line += choose.choice(OPERATORS)
    line += "good ok"
    for _ in range(choose.choice([0, 1, 1, 2, 3])):
        at = choose.randint(0, len(line))
        line = line[:at] + "".join(choose.choices(NOISE, k=choose.randint(1, 3))) + line[at:]
    return line


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "4"))))
def test_whatever_is_allowed_runs_only_allowed_commands(tmp_path, seed):
    # `out` leads to `far`. With no PATH, the shell can run nothing but its builtins and the two functions.
    project, far = tmp_path / "near" / "project", tmp_path / "far"
    (project / "sub").mkdir(parents=True)
    far.mkdir()
    (project / "out").symlink_to(far)
    log, before, choose, allowed = tmp_path / "log", set(tmp_path.rglob("*")), random.Random(seed), 0
    stand_ins = f"""good() {{ echo "good $1 $PWD" >>{log}; }}
        command_not_found_handle() {{ echo "$1" >>{log}; }}; PATH=; trap wait EXIT; eval "$0" """
    for line in (some_line(choose) for _ in range(1500)):
        request = PolicyRequest("p", str(project), None, Call(kind="execute", raw_input={"command": line}))
        if JUDGE.decide(request).action == "allow":
            allowed += 1
            log.write_text("")
            argv = [shutil.which("bash"), "-c", stand_ins, line]
            subprocess.run(argv, cwd=project, env={}, input=b"", capture_output=True, check=False)
            assert all(ran.startswith(f"good ok {project}") for ran in log.read_text().splitlines()), line
            made = set(tmp_path.rglob("*")) - before - {log}
            assert all(path.is_relative_to(project) for path in made), line
            for path in made:
                path.unlink()
    assert allowed > 50


DENYING = Judge([Rule("1", "deny", commands=[CommandPattern("good push *")])], "all")
#: `$V` is `push` and `$T` is `good push`, so that the line's text gives no hint of the denied command.
HIDDEN = ["good $V", "$T", 'eval "$T"', 'good "${V}"', "good $(echo $V)", "command good $V"]
FORMS = [
    *(
        "echo $(@)",
        'echo "a $(@) $?"',
        "echo `@`",
        "cat <(@)",
        "X=$(@)",
        "export X=$(@) Y",
        "echo ${U:-$(@)}",
    ),
    *("for x in a $(@); do @; done", "if @; then @; else @; fi", "while @\ndo break; done", "@ && @", "@\n@"),
    *("case a in b|c) @;; *) @;; esac", '[ -n "$(@)" ] || @', "[[ $V == a || -n $(@) ]]", "echo '@' # @\n"),
    *("good ok \"$(cat <<'E'\n@\nE\n)\"", "cat <<E\n$V @\nE\n", "echo $((1 + 2)) $'a' > $(@)", 'good ok "@"'),
    "good ok \"$(cat <<'E'\nE)$(@)\nE\n)\"",
]


def some_nested_line(choose, depth=2):
    if not depth:
        return choose.choice(["good ok $V"] * 12 + HIDDEN)
    first, *rest = choose.choice(FORMS).split("@")
    return first + "".join(some_nested_line(choose, choose.randrange(depth)) + part for part in rest)


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "2"))))
def test_whatever_a_deny_rule_lets_pass_does_not_run_the_denied_command(tmp_path, seed):
    log, choose, allowed = tmp_path / "log", random.Random(seed), 0
    stand_ins = f"""good() {{ echo "$1" >>{log}; }}; cat() {{ :; }}; command() {{ "$@"; }}
        trap '((++steps > 200)) && exit' DEBUG; set -T
        V=push T='good push' PATH=; trap wait EXIT; eval "$0" """
    for _ in range(400):
        line = some_nested_line(choose)
        for _ in range(choose.choice([0, 1, 1, 2])):
            at = choose.randint(0, len(line))
            line = line[:at] + choose.choice([*NOISE, ";$T", "\n$T\n", " $T "]) + line[at:]
        request = PolicyRequest("p", str(tmp_path), None, Call(kind="execute", raw_input={"command": line}))
        if DENYING.decide(request).action == "allow":
            allowed += 1
            log.write_text("")
            argv = [shutil.which("bash"), "-c", stand_ins, line]
            subprocess.run(
                argv, cwd=tmp_path, env={}, input=b"", capture_output=True, timeout=20, check=False
            )
            assert "push" not in log.read_text().split("\n"), line
    assert allowed > 60
