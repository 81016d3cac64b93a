"""Deny rules and the lines that agents really write: substitutions, variables, loops and a job's check."""

import pytest

from turnkeeper.daemon import config
from turnkeeper.daemon.policy.judge import Judge
from turnkeeper.daemon.policy.request import PolicyRequest
from turnkeeper.daemon.system.config_file import BadConfig
from turnkeeper.protocol.events import Call

COMMIT = "git add a && git commit -m \"$(cat <<'EOF'\nDon't push `.env` (it's $secret)\n\nMore.\nEOF\n)\""


def rules(folder, *texts):
    (file := folder / "config.toml").write_text("".join(f'[[rules]]\naction = "deny"\n{t}\n' for t in texts))
    return config.load_file(file).safeguards.rules


def running(folder, line):
    return PolicyRequest("demo", str(folder), None, Call(kind="execute", raw_input={"command": line}))


def editing(folder, path, origin=None, tree=None):
    return PolicyRequest(
        "demo", str(folder), origin, Call(kind="edit", locations=[{"path": path}]), tree=tree
    )


@pytest.mark.parametrize(
    ("line", "by_command", "by_path"),
    [
        (COMMIT, "allow", "allow"),
        ('pytest -q; echo "exit: $?"', "allow", "allow"),
        ("export PYTHONPATH=$PWD/src && pytest", "allow", "allow"),
        ("if [ -f a ] && [[ ! -d b || -e c ]]; then make; else exit 1; fi", "allow", "allow"),
        ('case "$1" in a|b) make;; *) echo "no ${1:-x}";; esac', "allow", "allow"),
        ("cat > notes <<EOF\n$USER\nEOF", "allow", "allow"),
        ("for f in *.py; do wc -l $f; done", "allow", "ask"),
        ('while read -r f; do git add "$f"; done < list', "allow", "ask"),
        ('cd "$(git rev-parse --show-toplevel)" && make -j$((2 * 2))', "allow", "ask"),
        ('timeout 60 pytest "$f"', "allow", "ask"),
        ("diff <(ls a) <(ls b)", "allow", "ask"),
        ("for i in 1 2; do cd sub; ls; done", "allow", "ask"),
        ("if true; then git push; fi", "deny", "allow"),
        ("x=`git push`", "deny", "allow"),
        ('git commit -m "$(cat .env)"', "allow", "deny"),
        ("git commit -m $X", "allow", "ask"),
        ("git $VERB", "ask", "ask"),
        ("git -C . $VERB", "ask", "ask"),
        ("$TOOL push", "ask", "ask"),
        ("sudo -u me git $VERB", "ask", "ask"),
        ('timeout 5 bash -c "$X"', "ask", "ask"),
        ("true && sh -c '$X'", "ask", "ask"),
        ("eval true $X", "ask", "ask"),
        ('echo "$X" | sh', "ask", "ask"),
        ("bash <<EOF\n$X\nEOF", "ask", "ask"),
        ("echo ${X@P}", "ask", "ask"),
    ],
)
def test_unknown_word_asks_only_where_it_could_make_the_rule_match(tmp_path, line, by_command, by_path):
    judges = [Judge(rules(tmp_path, rule), "all") for rule in ('command = "git push *"', 'path = "**/.env"')]
    assert [judge.decide(running(tmp_path, line)).action for judge in judges] == [by_command, by_path]


def test_redirection_to_an_unknown_file_may_be_a_denied_edit(tmp_path):
    judge = Judge(rules(tmp_path, 'kind = "edit"\npath = ".env"'), "all")
    assert judge.decide(running(tmp_path, 'echo a > "$F"')).action == "ask"


@pytest.mark.parametrize(
    ("check", "line", "allowed"),
    [
        ("make test", "make test", True),
        ("make test", "/bin/bash -lc 'cd . && make  test 2>&1 | tail -n 20'", True),
        ("cd web && CI=$X npm test", "cd web && CI=$X npm test", True),
        ("make test", "make test install", False),
        ("make test", "make test; make install", False),
        ("make test", "cd .. && make test", False),
        ("make test", "make test > ~/.bashrc", False),
        ("make test", "make test | tail -5 /etc/passwd", False),
        ("make test", "CC=evil make test", False),
        ("echo '$(evil)'", "echo $(evil)", False),
        ("cd web && rm -r build", "rm -r build", False),
    ],
)
def test_jobs_own_check_needs_no_approval(tmp_path, check, line, allowed):
    verdict = Judge([], "ask", check=check).decide(running(tmp_path, line))
    assert (verdict.action, verdict.by) == (("allow", "check") if allowed else ("ask", None))


def test_deny_rule_and_level_none_hold_for_the_check(tmp_path):
    for judge in (
        Judge(rules(tmp_path, 'command = "make *"'), "ask", check="make"),
        Judge([], "none", check="make"),
    ):
        assert judge.decide(running(tmp_path, "make")).action == "deny"


@pytest.mark.parametrize(
    "pattern", ["$HOME/.aws", "${HOME}/.aws", "~/.{ssh,aws}", "{~/.aws,/x}/{a,{b,config}}"]
)
def test_home_variable_and_braces_hold_in_a_path(tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("HOME", str(tmp_path))
    judge = Judge(rules(tmp_path, f'path = "{pattern}"'), "all")
    found = [judge.decide(editing("/", f"{tmp_path}/{name}")).action for name in (".aws/config", "other")]
    assert found == ["deny", "allow"]


def test_braces_hold_in_a_command_unless_they_are_quoted(tmp_path):
    judge = Judge(rules(tmp_path, 'command = ["git {push,reset} *", "jq \'{a,b}\'"]'), "all")
    lines = "git reset", "git push x", "git pull", "jq a", "jq '{a,b}'"
    found = [judge.decide(running(tmp_path, line)).action for line in lines]
    assert found == ["deny", "deny", "allow", "allow", "deny"]


@pytest.mark.parametrize(
    "rule", ['path = "$XDG_CONFIG_HOME/gh"', 'path = "/home/${USER}/x"', 'command = "rm $HOME"']
)
def test_variable_that_would_never_match_is_refused(tmp_path, rule):
    with pytest.raises(BadConfig, match="variable"):
        rules(tmp_path, rule)


@pytest.mark.parametrize("pattern", ["/src/app/keys", "/src/*/keys/*.pem", "/src/**/keys"])
def test_rule_for_a_folder_of_the_repository_holds_in_its_worktree(tmp_path, pattern):
    judge = Judge(rules(tmp_path, f'path = "{pattern}"'), "all")
    requests = [editing("/trees/t/web", name, "/src/app", "/trees/t") for name in ("../keys/a.pem", "a.pem")]
    assert [judge.decide(request).action for request in requests] == ["deny", "allow"]
    assert any("/trees/t" in regex for regex in judge.hidden_paths(requests[1]))
