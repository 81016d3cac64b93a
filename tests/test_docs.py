"""The docs name only what exists, and their examples are valid."""

import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest

from support.daemon import Daemon
from turnkeeper.daemon import config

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
        layer.split(" | ")
        for contract in contracts
        if contract.get("exhaustive")
        for layer in contract["layers"]
    ]
    section = PAGES[ROOT / "docs" / "architecture.md"].split("## Layers")[1].split("\n## ")[0]
    assert [
        re.findall(r"\w+", cell) for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    ] == enforced


def test_commands_of_the_guide_work(tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGES[ROOT / "docs" / "guide.md"], re.DOTALL))
    daemon = Daemon(tmp_path)
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    command = f'turnkeeper() {{ {shlex.join(daemon.command)} "$@"; }}\n{script}'
    try:
        ran = subprocess.run(
            ["sh", "-ec", command], input="", cwd=tmp_path, env=daemon.env, capture_output=True, text=True
        )
    finally:
        daemon.cli("daemon", "stop")
    assert ran.returncode == 0, ran.stderr
    assert "I have counted to 3." in ran.stdout
    assert (tmp_path / "practice" / "count.txt").read_text() == "3\n"
