"""The docs name only what exists, and their examples are valid."""

import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.daemon import Daemon
from support.worktrees import new_repository
from turnkeeper.daemon import config
from turnkeeper.daemon.cli.commands.run import run
from turnkeeper.daemon.sessions.core import transitions

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_named_tests_exist():
    defined = {
        name
        for path in ROOT.glob("tests/**/*.py")
        for name in re.findall(r"def (test_\w+)", path.read_text())
    }
    named = set(re.findall(r"`(test_\w+)`", "".join(PAGES.values())))
    assert named and not named - defined


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", PAGES[page])
    ):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings
        ]


@pytest.mark.parametrize(
    "name",
    [
        "security",
        "notifications",
        "approvals",
        "jobs",
        "delegation",
        "worktrees",
        "morning-after",
        "usage",
        "hosts",
    ],
)
def test_config_examples_load(tmp_path, name):
    (file := tmp_path / "config.toml").write_text(
        "".join(re.findall(r"```toml\n(.*?)```", PAGES[ROOT / "docs" / f"{name}.md"], re.DOTALL))
    )
    assert config.load_file(file).text


def test_architecture_page_has_the_layers_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    enforced = [
        (folder, layer.split(" | "))
        for folder in ("daemon", "providers")
        for contract in contracts
        if contract.get("containers") == [f"turnkeeper.{folder}"]
        for layer in contract["layers"]
    ]
    rows = re.findall(
        r"^\| (daemon|providers) \| (.*?) \|", PAGES[ROOT / "docs/architecture.md"], re.MULTILINE
    )
    assert [(folder, re.findall(r"\w+", cell)) for folder, cell in rows] == enforced


def test_architecture_page_has_the_transitions_that_are_allowed():
    def name(state):
        return "none" if state is type(None) else f"`{state.__name__}`"

    assert re.findall(r"^\| (?:Turn|Process) \| .*", PAGES[ROOT / "docs/architecture.md"], re.MULTILINE) == [
        f"| {part} | {name(old)} | {name(new)} | {cause} |"
        for part, table in (("Turn", transitions.TURN), ("Process", transitions.PROCESS))
        for (old, new), cause in table.items()
    ]


def run_commands(daemon, text, cwd):
    """Run the `sh` blocks of a text as one script, and return what it printed."""
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    (daemon.folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    command = f'turnkeeper() {{ {shlex.join(daemon.command)} "$@"; }}\n{script}'
    try:
        ran = subprocess.run(
            ["sh", "-ec", command], input="", cwd=cwd, env=daemon.env, capture_output=True, text=True
        )
    finally:
        daemon.cli("daemon", "stop")
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_commands_of_the_guide_work(tmp_path):
    printed = run_commands(Daemon(tmp_path), PAGES[ROOT / "docs" / "guide.md"], tmp_path)
    assert "I have counted to 3." in printed
    assert (tmp_path / "practice" / "count.txt").read_text() == "3\n"


def follow_recipe(folder, heading):
    """In a worktree, each turn adds a line to `work`. In the checkout, the agent only gives an opinion."""
    agent = f'kind = "acp"\ncommand = {json.dumps(Daemon.SCRIPTED)}\n'
    providers = "".join(f"[providers.{name}]\n{agent}" for name in ("claude", "codex", "gemini"))
    daemon = Daemon(folder / "user", f'{providers}[worktrees]\ncopy = ["plan"]\n')
    repository = new_repository(daemon.folder / "repository")
    (repository.path / "Makefile").write_text("test:\n\ttest -s work\n")
    repository.git("add", "Makefile")
    repository.git("commit", "-qm", "Check")
    (repository.path / ".git/info/exclude").write_text("plan\n")
    repository.plan(*[[["shell", "test -d .git && echo Too short. || echo marzipan >> work"]]] * 2)
    recipe = PAGES[ROOT / "docs" / "recipes.md"].split(f"## {heading}")[1].split("\n## ")[0]
    return repository, run_commands(daemon, recipe, repository.path)


def test_recipe_has_a_second_agent_review_the_work(tmp_path):
    repository, printed = follow_recipe(tmp_path, "A second agent")
    assert "+marzipan" in str(repository.heard("session/prompt"))
    [authors_prompts] = tmp_path.glob("user/home/worktrees/*/heard")
    assert "Too short." in authors_prompts.read_text() and "Landed on main" in printed
    assert repository.git("show", "main:work").split() == ["marzipan", "marzipan"]


def test_recipe_gives_one_task_to_several_providers(tmp_path):
    repository, printed = follow_recipe(tmp_path, "One task")
    assert all(f"### lexer-{name}" in printed for name in ("claude", "codex", "gemini"))
    assert repository.git("show", "main:work").split() == ["marzipan"]
    assert repository.git("branch", "--format=%(refname:short)").split() == ["lexer-codex", "main"]


def test_help_of_run_begins_with_the_options_of_the_readmes_example():
    first = CliRunner().invoke(run, ["--help"]).output.split("for the night:")[1].split("\n\n")[0]
    flags = re.findall(r"^  (-[\w-]+)", first, re.MULTILINE)
    example = re.search(r"```sh\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL)[1]
    assert len(flags) == 5 and set(flags) <= set(example.split())
