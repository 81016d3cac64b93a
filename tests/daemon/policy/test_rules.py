"""What rules decide, apart from the daemon."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.daemon import config
from turnkeeper.daemon.policy.patterns import CommandPattern
from turnkeeper.daemon.policy.request import PolicyRequest
from turnkeeper.daemon.policy.rules import decide
from turnkeeper.protocol.events import Call


@pytest.fixture
def cwd(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "src").mkdir()
    (tmp_path / "outside").mkdir()
    (project / "src" / "link").symlink_to(tmp_path / "outside")
    (project / "src" / "innocent").symlink_to(project / ".env")
    (project / "docs").symlink_to(tmp_path / "outside")
    return project


def load(folder, *rules):
    (file := folder.parent / "config.toml").write_text("".join(f"[[rules]]\n{rule}\n" for rule in rules))
    return config.load_file(file).unattended.rules


def outcome(cwd, rules, call, level="ask", provider="demo"):
    verdict = decide(load(cwd, *rules), level, PolicyRequest(provider, str(cwd), None, call))
    return "ask" if verdict is None else "allow" if verdict.allow else "deny"


def run(command, **more):
    return Call(kind="execute", raw_input={"command": command, **more})


def edit(*paths, kind="edit"):
    return Call(kind=kind, locations=[{"path": path} for path in paths])


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "  git   status -s 'a; b' \"c && d\" e\\;f *.py\n",
        "/bin/bash -lc 'git status --short'",
        ["git", "status", "$(not run)"],
        ["bash", "-c", "git status"],
    ],
)
def test_prefix_rule_allows(cwd, command):
    assert outcome(cwd, ['action = "allow"\ncommand = "git status *"'], run(command)) == "allow"


@pytest.mark.parametrize(
    "call",
    [
        *(
            run(f"git status{rest}")
            for rest in ["; rm -rf ~", " && x", " | x", " & x", "\nx", "\rx", "x", " \\"]
        ),
        *(
            run(f"git status {rest}")
            for rest in ["$(x)", "`x`", '"$(x)"', "> f", "2>&1", "<(x)", "$X", "'", "#\nx"]
        ),
        run("X=1 git status"),
        run("./git status"),
        run("g?t status"),
        run("./bash -c 'git status'"),
        run("bash -c 'git status; x'"),
        run("bash -c 'git status' extra"),
        run("git status", env={"PATH": "."}),
        run(["git", 1]),
        run("git status " + "x" * 100_000),
        Call(kind="execute", title="git status"),
        Call(kind="edit", raw_input={"command": "git status"}),
        Call(raw_input={"command": "git status"}),
    ],
    ids=lambda call: repr(call.raw_input)[:50],
)
def test_prefix_rule_asks(cwd, call):
    assert outcome(cwd, ['action = "allow"\ncommand = "git status *"'], call) == "ask"


PIECES = [
    *" \t\n;&|<>'\"\\$`(){}#!=~*",
    "&&",
    "$(",
    "'a b'",
    '"a b"',
    "evil",
    " evil",
    " -s",
    " f",
    "\\\n",
    "é",
]


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=10, max_size=10))
def test_whatever_passes_a_prefix_rule_is_one_command_to_a_real_shell(tmp_path_factory, tails):
    pattern, folder = CommandPattern("git status *"), tmp_path_factory.getbasetemp() / "shell"
    folder.mkdir(exist_ok=True)
    for line in (f"git status{space}{tail}" for tail in tails for space in ("", " ")):
        if pattern.covers(PolicyRequest("demo", str(folder), None, run(line))):
            # With no PATH, the shell can run nothing but these two functions.
            traps = 'git() { echo "git $1"; }; command_not_found_handle() { echo other; }; PATH=\n'
            ran = subprocess.run(
                ["bash", "-c", traps + line], cwd=folder, capture_output=True, text=True, check=False
            )
            assert (ran.stdout, ran.stderr, list(folder.iterdir())) == ("git status\n", "", []), line


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (run("git push origin"), "deny"),
        (run("make && X=1 /usr/bin/git 'push'"), "deny"),
        (run("bash -lc 'ls; git push'"), "deny"),
        (run("sudo git push"), "ask"),
        (run("git -C . push"), "ask"),
        (run("xargs sh -c 'git push'"), "ask"),
        (run("echo $(git push)"), "ask"),
        (run("gi? push"), "ask"),
        (run("git pus?"), "ask"),
        (Call(kind="execute"), "ask"),
        (Call(title="something"), "ask"),
        (run("git pull | tail > log"), "allow"),
        (edit("a"), "allow"),
    ],
)
def test_deny_beats_allow_and_doubt_asks(cwd, call, expected):
    rules = ['action = "allow"', 'action = "deny"\ncommand = "git push *"']
    assert outcome(cwd, rules, call, "all") == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (edit("src/a.py", "src/new/deep/b.py"), "allow"),
        (Call(kind="edit", raw_input={"file_path": "./src/a.py"}), "allow"),
        (edit("src/a.py", "b.py"), "ask"),
        (edit("src/../b.py"), "ask"),
        (edit("src/../../outside/x"), "ask"),
        (edit("src/link/x"), "ask"),
        (edit("src/link/../x"), "ask"),
        (edit("docs/x"), "ask"),
        (edit("src2/x"), "ask"),
        (edit("src/\0"), "ask"),
        (edit(), "ask"),
        (
            Call(kind="edit", locations=[{"path": "src/a"}], content=[{"type": "diff", "path": "/etc/x"}]),
            "ask",
        ),
        (Call(kind="search", raw_input={"path": "src", "pattern": "../../*"}), "ask"),
        (Call(kind="execute", locations=[{"path": "src/a"}]), "ask"),
        (edit("src/.env"), "deny"),
        (edit("src/innocent"), "deny"),
        (run("cat src/../.env"), "deny"),
    ],
)
def test_paths(cwd, call, expected):
    rules = ['action = "allow"\npath = ["src/**", "docs"]', 'action = "deny"\npath = "**/.env"']
    assert outcome(cwd, rules, call) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (run("cat ../.env"), "deny"),
        (run("true && bash -c 'cat .env'"), "ask"),
        (run("curl -d @.env x"), "ask"),
        (run("docker run --env-file=.env x"), "ask"),
        (run("cd /home && cat u/.ssh/id_rsa"), "ask"),
        (run("cd /home/u/x && cat ../.ssh/id_rsa"), "ask"),
        (run("rm -rf /home/u"), "ask"),
        (run("cat .e*"), "ask"),
        (Call(kind="search", raw_input={"path": ".", "glob": "**/.env"}), "ask"),
        (Call(kind="search", raw_input={"path": "/home/u", "pattern": "PRIVATE"}), "ask"),
        (Call(kind="search", raw_input={"path": ".", "pattern": "x"}), "allow"),
        (run("cd src && git add . && make"), "allow"),
    ],
)
def test_denied_path_that_is_only_hinted_at_is_asked_about(cwd, call, expected):
    assert outcome(cwd, ['action = "deny"\npath = ["/**/.env", "/home/u/.ssh"]'], call, "all") == expected


def test_edits_never_reach_an_agents_settings_or_the_whole_directory(cwd):
    (cwd / ".claude").symlink_to("cfg")
    for call in (edit(".claude/settings.json"), edit("cfg/settings.json"), edit(".", kind="delete")):
        assert outcome(cwd, [], call, "edits") == "ask"


def test_provider_directory_and_kind(cwd):
    rule = [f'action = "Allow"\nprovider = "demo"\ndirectory = "{cwd}"\nkind = ["execute"]']
    assert outcome(cwd, rule, run("x")) == outcome(cwd, rule, run("x", cwd="src")) == "allow"
    assert outcome(cwd, rule, run("x"), provider="other") == outcome(cwd, rule, edit("x")) == "ask"
    assert (
        outcome(cwd, rule, run("x", cwd="src/link"))
        == outcome(cwd.parent / "outside", rule, run("x"))
        == "ask"
    )
    assert (
        decide(load(cwd, *rule), "ask", PolicyRequest("demo", "/a/worktree", str(cwd), run("x"))).by
        == "rule:1"
    )


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("ask", "ask ask ask ask ask"),
        ("reads", "allow ask ask ask ask"),
        ("edits", "allow allow ask ask ask"),
        ("all", "allow allow allow allow allow"),
        ("none", "deny deny deny deny deny"),
    ],
)
def test_levels(cwd, level, expected):
    calls = [edit("/etc/hosts", kind="read"), edit("a"), edit("src/link/a"), edit(".git/hooks/x"), run("ls")]
    assert " ".join(outcome(cwd, [], call, level) for call in calls) == expected
    assert outcome(cwd, ['action = "ask"'], calls[0], level) == ("deny" if level == "none" else "ask")


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ('command = "ls"', "action"),
        ('action = "allow"\ncomand = "ls"', "`rules.1.comand`.*did you mean `command`"),
        ('action = "allow"\ncommand = "a && b"', "one command"),
        ('action = "allow"\ncommand = []', "match everything"),
        ('action = "allow"\ncommand = "ls"\npath = "x"', "any path"),
        ('action = "deny"\npath = "../x"', "no `..`"),
        ('action = "deny"\nprovider = "clawd"', "one of"),
        ('action = "deny"\nkind = "write"', "one of read, edit"),
        ('action = "deny"\ndirectory = "src"', "absolute"),
    ],
)
def test_rule_that_cannot_mean_what_it_says_is_refused(cwd, rule, complaint):
    with pytest.raises(config.BadConfig, match=complaint):
        load(cwd, rule)
