"""What rules decide, apart from the daemon."""

import pytest

from turnkeeper.daemon import config
from turnkeeper.daemon.policy.judge import Judge
from turnkeeper.daemon.policy.request import PolicyRequest
from turnkeeper.daemon.system.config_file import BadConfig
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
    return config.load_file(file).safeguards.rules


def verdict(cwd, rules, call, level="ask", provider="demo", reserved=None):
    return Judge(load(cwd, *rules), level).decide(PolicyRequest(provider, str(cwd), None, call, reserved))


def outcome(*arguments, **options):
    return verdict(*arguments, **options).action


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
        "cd src && git status 2>&1 | git status >/dev/null; (git status &) || ! git status\n{ git status; }",
        """git status "It works!" 'a$b' "done$" "a $ b" "a$|b" hi! HEAD~1 {a,b} # evil""",
        "git status \\\n  -s &&\n  git status < notes | git status <<< text",
        "git status <<'EOF' | git status\n$(evil) `evil`\nEOF\ngit status",
        "git status <<-EOF\n\tplain text\n\tEOF",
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
            for rest in [
                "$(x)",
                "`x`",
                '"$(x)"',
                "> f",
                "<(x)",
                "$X",
                "'",
                "#\nx",
                '"$X"',
                "$'a'",
                "< /etc/passwd",
                "< /dev/tcp/a/1",
                ">& f",
            ]
        ),
        *(
            run(f"git status <<E\n{body}\nE")
            for body in ["$(x)", "`x`", "$X", " E\ngit status '\nE\nx\n'", "E\nx"]
        ),
        *(
            run(f"{move} && git status")
            for move in ["cd ..", "cd src/link", "cd", "cd -", "cd ~", "pushd src"]
        ),
        run("git sta\\\ntus"),
        run("git status\\\nx"),
        run("for x in a; do git status; done"),
        run("(" * 40 + " git status" + " )" * 40),
        run("git status;" * 1001),
        run("a[ " * 30_000),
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


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("make > log", "allow"),
        ("cd src && make >> ../log", "allow"),
        ("cd src; make > ../log", "ask"),
        ("make || cd src && make > ../log", "ask"),
        ("(cd src) && make > ../log", "ask"),
        ("(cd src && make) > ../log", "ask"),
        ("make > src/link/log", "ask"),
        ("make &> .git/hooks/pre-commit", "ask"),
        ("make > *.log", "ask"),
        ("make > src/innocent", "deny"),
        ("cd src && make 2> key", "deny"),
        ("make 2> key", "allow"),
    ],
)
def test_redirection_is_judged_as_a_write_in_the_folder_that_cd_leads_to(cwd, line, expected):
    rules = [
        'action = "allow"\ncommand = "make"',
        'action = "deny"\nkind = "edit"\npath = [".env", "src/key"]',
    ]
    assert outcome(cwd, rules, run(line), "edits") == expected


def test_cd_counts_for_a_rules_directory(cwd):
    rules = [f'action = "allow"\ncommand = ["make", "cd *"]\ndirectory = "{cwd}"']
    assert [outcome(cwd, rules, run(f"cd {to} && make")) for to in ("src", "docs")] == ["allow", "ask"]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("make && rm -r 'a b'", "No rule allows `rm -r 'a b'`."),
        ("make $(date)", "it has a substitution or a variable: $(date)"),
        ("CC=evil make", "it sets `CC`"),
        ("make > log", "The command writes"),
        ("cd / && make", "`cd /`, which leaves the session's directory"),
        ("make '", "not valid shell syntax"),
    ],
)
def test_person_is_told_why(cwd, line, why):
    assert why in verdict(cwd, ['action = "allow"\ncommand = "make *"'], run(line)).why


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (run("git push origin"), "deny"),
        (run("make && X=1 /usr/bin/git 'push'"), "deny"),
        (run("bash -lc 'ls; git push'"), "deny"),
        (run("sudo git push"), "ask"),
        (run("git -C . push"), "ask"),
        (run("xargs sh -c 'git push'"), "ask"),
        (run("echo $(git push)"), "deny"),
        (run("git push $(date)"), "deny"),
        (run("ls <<E\nhi\nE\ngit push"), "deny"),
        (run("git commit -m 'Done!' && grep 'x$' y"), "allow"),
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
        (run("cd /home && cat u/.ssh/id_rsa"), "deny"),
        (run("cd /home/u/x && cat ../.ssh/id_rsa"), "deny"),
        (run("git -C /home/u add .ssh"), "ask"),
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
    later = ".husky/pre-commit sub/.envrc .npmrc .Cursor/hooks.json .vscode/tasks.json .github/workflows/a"
    calls = map(edit, [".claude/settings.json", "cfg/settings.json", *later.split()])
    for call in (*calls, edit(".", kind="delete")):
        assert outcome(cwd, [], call, "edits") == "ask"
    assert outcome(cwd, [], edit(".github/README.md", "src/cursor.py"), "edits") == "allow"


def test_what_the_agent_reserves_for_a_person_is_answered_only_by_all(cwd):
    asked = verdict(cwd, [], edit("a"), "edits", reserved="It is sensitive.")
    assert (asked.action, asked.why) == ("ask", "The agent reserves this for a person: It is sensitive.")
    assert outcome(cwd, [], edit("a"), "all", reserved="It is sensitive.") == "allow"


def test_provider_directory_and_kind(cwd):
    rule = [f'action = "Allow"\nprovider = "demo"\ndirectory = "{cwd}"\nkind = ["execute"]']
    assert outcome(cwd, rule, run("x")) == outcome(cwd, rule, run("x", cwd="src")) == "allow"
    assert outcome(cwd, rule, run("x"), provider="other") == outcome(cwd, rule, edit("x")) == "ask"
    assert (
        outcome(cwd, rule, run("x", cwd="src/link"))
        == outcome(cwd.parent / "outside", rule, run("x"))
        == "ask"
    )
    in_a_worktree = PolicyRequest("demo", "/a/worktree", str(cwd), run("x"))
    assert Judge(load(cwd, *rule), "ask").decide(in_a_worktree).by == "rule:1"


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
    with pytest.raises(BadConfig, match=complaint):
        load(cwd, rule)


ALLOW_TOOLS = 'action = "allow"\ncommand = ["echo *", "printf *", "test *", "python *", "cat *", "git *"]'


@pytest.mark.parametrize(
    "command",
    [
        "python - <<'EOF'\nprint('$x')\nEOF",
        "git commit -F - <<'EOF'\nIt's done\nEOF\n",
        "python <<'EOF' 2>&1 | cat\nEOF_X=1\n  EOF\nEOF",
        "cat > f <<'END-X'; echo done\na\nEND-X",
        "cat <<A > f &&\na\nA\ncat > g <<\\B # A note.\n$(b)\nB",
        "echo 'a << b c' &> f",
        "printf '%s' *.py > /dev/stderr",
    ],
)
def test_usual_here_documents_and_redirections_are_allowed(cwd, command):
    assert outcome(cwd, [ALLOW_TOOLS], run(command), "edits") == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "echo x < .envrc > /dev/stdin",
        "{ echo x >> /dev/stdout; } 1< .git/config",
        "printf {-v,'a[$(evil)]'} x",
        "test {-v,'a[$(evil)]'}",
        "sh -c 'echo a &>/dev/null evil'",
        "cd src &>/dev/null && echo a > ../f",
        "echo x >>! ~/.zshrc",
        "echo ' <<E '\nevil\nE",
        "echo # <<E\nevil\nE",
        "echo \\<<E\nevil\nE",
        "cat <<E '\nE\n'\nE\nevil\nE",
        "cat <<E \\\n; evil\nE\necho",
        "cat <<A <<B\nA\n$(evil)\nB",
        "cat <<E'X'\nE\necho '\nEX\nevil #'",
    ],
)
def test_line_that_a_shell_may_read_differently_asks(cwd, command):
    assert outcome(cwd, [ALLOW_TOOLS], run(command), "edits") == "ask"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("bash <<'EOF'\ngit push\nEOF", "ask"),
        ("bash <<< 'git push'", "ask"),
        ("(cat <<< 'git push') | bash", "ask"),
        ("python - <<'EOF'\nprint(open('.env').read())\nEOF", "ask"),
        ("python - <<'EOF'\nprint(1)\nEOF", "allow"),
        ("cat > README <<'EOF'\nFill in .env, then git push.\nEOF", "allow"),
    ],
)
def test_deny_rules_see_the_scripts_that_a_line_feeds_to_a_program(cwd, command, expected):
    rules = ['action = "deny"\ncommand = "git push *"', 'action = "deny"\npath = "/**/.env"']
    assert outcome(cwd, rules, run(command), "all") == expected


@pytest.mark.parametrize(("kind", "command"), [("edit", "create"), ("read", "view")])
def test_path_rule_holds_for_a_file_tool_with_an_argument_named_command(cwd, kind, command):
    call = Call(kind=kind, raw_input={"command": command, "path": ".env"})
    assert outcome(cwd, ['action = "deny"\npath = "/**/.env"'], call, "all") == "deny"


def test_level_does_not_allow_the_redirection_of_a_reserved_command(cwd):
    assert outcome(cwd, [ALLOW_TOOLS], run("echo x > f"), "edits", reserved="a safety check") == "ask"
