import json
import subprocess

import pytest

from support.sandboxes import job
from support.worktrees import commit, start
from turnkeeper.daemon.changes.check_scripts import Scripts

FILES = {"/r/check", "/r/ci/all.py", "/r/src/app.py", "/r/rules.make"}
MAKEFILE = """
PYTHON ?= $(shell which python3)
CI := $(CURDIR)/ci
.PHONY: test
include more.mk

test: lint ## Run it all
\t@echo testing

\t-$(PYTHON) \\
\t\t$(CI)/all.py
serve:
\tpython src/app.py
again: ; $(MAKE) again lint
first: check
\tsh $<
golden:
\tpython src/app.py | diff - golden && python src/app.py > out
\ttest "$$(python src/app.py)" = 3
"""
SCRIPTS = {
    "pretest": "./check",
    "test": "npm run all",
    "all": "node ci/all.py",
    "golden": "src/app.py | cmp - a",
}
TEXTS = {
    "/r/Makefile": MAKEFILE,
    "/r/more.mk": "lint:\r\n\t./check >/dev/null 2>&1\r\n",
    "/r/ci/makefile": "all:\n\t./all.py\n",
    "/r/package.json": json.dumps({"scripts": SCRIPTS}),
    "/r/ci/package.json": "[",
    "/r/src/package.json": json.dumps({"scripts": {"verify": "python app.py"}}),
    "/r/justfile": "py := 'a'\n\ntest *arguments: lint\n    python ci/all.py\n\nlint:\n  @./check\n",
}


def found(line):
    scripts = Scripts(FILES.__contains__, lambda path: TEXTS.get(path, ""), ["/r/src"])
    return [path.removeprefix("/r/") for path in scripts.of(line, "/r")]


@pytest.mark.parametrize(
    ("line", "scripts"),
    [
        ("./check src/app.py", ["check"]),
        ("A=1 timeout 60 env B=2 ./check 2>&1 | tail", ["check"]),
        ("bash -eo pipefail check && make -f rules.make", ["check", "rules.make"]),
        ("cd ci && .venv/bin/python3.12 -W error all.py ../src/app.py", ["ci/all.py"]),
        ("uv run python ci/all.py", ["ci/all.py"]),
        ("uv run --with rich ci/all.py && cd ci && uv run all.py", ["ci/all.py", "ci/all.py"]),
        ("npx --yes tsx check && bundle exec ruby ci/all.py", ["check", "ci/all.py"]),
        ("conda run -n dev python ci/all.py", ["ci/all.py"]),
        ("pnpm run check; uv run --with rich mypy src/app.py; npx eslint src/app.py", []),
        ("if ! . ./check; then sh -ec 'ci/all.py'; fi", ["check", "ci/all.py"]),
        ('test "$(./check)" = 3', ["check"]),
        ("grep -q sh src/app.py; python -m py_compile src/app.py; bash -n check", []),
        ("uv run ruff check src/app.py", []),
    ],
)
def test_scripts_that_a_line_runs_are_told_from_files_that_it_reads(line, scripts):
    assert found(line) == scripts


@pytest.mark.parametrize(
    ("line", "scripts"),
    [
        ("make", ["ci/all.py", "check"]),
        ("make -j 2 test", ["ci/all.py", "check"]),
        ("make lint", ["check"]),
        ("make again", ["check"]),
        ("make -C ci", ["ci/all.py"]),
        ("make first", ["check"]),
        ("make golden", []),
        ("npm test", ["check", "ci/all.py"]),
        ("just test", ["ci/all.py", "check"]),
        ("pnpm -r verify", ["src/app.py"]),
        ("pnpm verify", []),
        ("yarn golden; cd ci && npm test", []),
    ],
)
def test_scripts_that_a_recipe_runs_count_unless_it_examines_their_output(line, scripts):
    assert found(line) == scripts


def test_tests_of_other_ecosystems_are_told_from_their_source(daemon, repository):
    tests = ["AppTests/Tax.m", "lib/TaxTest.cpp", "lib/TaxTest.java", "perl/t/tax.t", "render/golden/tax.txt"]
    tests += ["src/commonTest/Tax.kt"]
    names = " ".join([*tests, "src/Latest.java", "src/ABTest.js", "src/snapshots/store.js"])
    subprocess.run(
        f"for name in {names}; do install -D /dev/null $name; done",
        shell=True,
        cwd=repository.path,
        check=True,
    )
    repository.git("add", ".")
    repository.git("commit", "-qm", "More")
    assert job(start(daemon, repository), f"rm {names}", until=f"test ! -e {tests[0]}")["files"] == tests


@pytest.mark.parametrize(
    ("line", "counted"),
    [
        ("echo 'rates = \"1\"' >> Cargo.toml; mkdir rates; touch rates/package.json", None),
        ("sed -i 's/dep/dev-dep/' Cargo.toml; echo >> Cargo.toml", None),
        ("sed -i 's/tax/rates/' Cargo.toml; echo >> Cargo.toml", ["Cargo.toml"]),
        ("echo '[lib]' >> Cargo.toml; touch lib/package.json", ["Cargo.toml", "lib/package.json"]),
    ],
)
def test_new_package_and_cargos_dependencies_are_no_change_to_the_check(daemon, repository, line, counted):
    commit(repository, "Cargo.toml", "[dependencies]\ntax = {path = 'tax'}\n")
    ended = job(start(daemon, repository), line, until="test $(wc -l < Cargo.toml) = 3")
    assert (ended["outcome"], ended.get("files")) == ("needs_review" if counted else "done", counted)
